/* connection.h: the clients' connections, and the limits on what each may cost. */
#ifndef MW_SERVICES_GATEWAY_CONNECTION_H
#define MW_SERVICES_GATEWAY_CONNECTION_H

#include "services/gateway/exchange.h"

/* libmicrohttpd's three callbacks. */
void connection_on_change(void *context, struct MHD_Connection *http, void **socket_context,
                          enum MHD_ConnectionNotificationCode change);
enum MHD_Result connection_on_request(void *context, struct MHD_Connection *http, const char *url,
                                      const char *verb, const char *version, const char *data,
                                      size_t *size, void **request_context);
void connection_on_completed(void *context, struct MHD_Connection *http, void **request_context,
                             enum MHD_RequestTerminationCode reason);

void connection_suspend(struct connection *connection);
void connection_resume(struct connection *connection); /* does nothing unless it is suspended */

/* Says how much memory it holds now. Past the gateway's budget, the largest holder is dropped. */
void connection_hold(struct connection *connection, size_t bytes);

/* Gives up on the exchange's calls if it has no reply by then. */
void connection_set_patience(struct connection *connection, double seconds);

/* Whether it has been dropped, so that nothing more can be sent on it. */
bool connection_is_gone(const struct connection *connection);

/* Before the first connection, and after the last. False with errno. */
bool connections_open(void);
void connections_close(void);

/* Enforces the deadlines, and looks for the hang-ups that libmicrohttpd misses. */
void connections_sweep(void);

size_t connections_count(void);
bool connections_are_idle(void);

#endif
