/* connector.h: keep the bridge connected. Only for the I/O thread. */
#ifndef MW_SERVICES_NATS_CONNECTOR_H
#define MW_SERVICES_NATS_CONNECTOR_H

#include "services/nats/io_thread.h"

/* Takes their buffers. */
void connector_take(const struct changes *changes);

/* Does what is due, which may take seconds. */
void connector_tend(void);
int64_t connector_due_ns(void);

/* The connection on which to publish, or NULL. */
natsConnection *connector_carrier(void);

void connector_close(void);

#endif
