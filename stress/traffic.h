/* traffic.h: keep the connections connected and full of requests. */
#ifndef MW_STRESS_TRAFFIC_H
#define MW_STRESS_TRAFFIC_H

#include "connection.h"

/* Points a target at the first of the endpoint's addresses, and returns them all. */
struct endpoint_addresses traffic_aim(struct target *target, const struct endpoint *endpoint);

/* Names the user's pool. */
void traffic_set_target(const struct target *target);

/* Connects every connection: to the user's pool, or over all the listeners of our own server. */
void traffic_open(void);

/* What is still unanswered counts as cut off by the server. */
void traffic_close(void);

/* Serves the connections that are awake. True if there is more to do at once. */
bool traffic_pump(void);
void traffic_tick(void);

/* The connection has room, or has been changed. */
void traffic_wake(struct connection *conn);

/* Ends the connection, because the server has, or as a rude client would. */
void traffic_lose(struct connection *conn);
void traffic_hang_up(struct connection *conn);

/* How many connections have been lost, or could not be made. */
uint64_t traffic_losses(void);

/* Makes every connection read again. */
void traffic_resume_reading(void);

struct connection *traffic_any_connection(void);

/* Cancels a recent request, but none that is there to meet a limit. */
void traffic_cancel_any(void);

/* With --rate: the requests whose time came, but for which there was no room. */
uint64_t traffic_unsent(void);

#endif
