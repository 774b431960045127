/* tunnel.h: a site's request that its application has accepted as a WebSocket. Its call stays open,
 * and carries the messages as items, both ways. */
#ifndef MW_SERVICES_GATEWAY_SITE_TUNNEL_H
#define MW_SERVICES_GATEWAY_SITE_TUNNEL_H

#include "services/gateway/site/request.h"
#include "wire/message.h"

/* Sends the 101, with the application's header lines, and sets request->tunnel. */
void tunnel_open(struct site_request *request, struct span lines, bool is_last);

/* What comes on its call from then on: an encoded piece; a `stream.ack`; or an error. */
void tunnel_take_piece(struct tunnel *tunnel, struct span encoded, bool is_last);
void tunnel_take_ack(struct tunnel *tunnel, const struct message *notification);
void tunnel_fail(struct tunnel *tunnel, enum mw_code code);

/* Accepts NULL. */
void tunnel_destroy(struct tunnel **tunnelp);

/* Once HTTP drains: closes each with 1012. */
void tunnels_drain(void);

#endif
