/* router_child.h: the supervisor's side of the router: keeps one running, and keeps it informed.
 * While there is none, messages are dropped; the next one is told all that still matters. */
#ifndef MW_SUPERVISOR_CHILDREN_ROUTER_CHILD_H
#define MW_SUPERVISOR_CHILDREN_ROUTER_CHILD_H

#include "supervisor/reload/routes.h"

/* Starts a router if one is due, frees dead ones, and tells the present one what has changed. */
void router_reconcile(void);

/* A router has ended unasked, or been aborted. The workers that it knew go with it. */
void router_lost(struct child *router, bool early);

/* For the end of the program. */
void router_release(void);

bool router_is_up(void);

/* Takes over the routes, and sends them, and then the workers that they put into service. */
void router_set_routes(struct routes *routes);

/* Whether there are routes, and none for this method. */
bool router_lacks_method(const char *name);

/* These tell it what it does not yet know: of everything, or of one worker. */
void router_inform(void);
void router_introduce(struct child *worker);

/* Takes back the news of a worker that was booting, and is now to be something else. */
void router_withdraw(struct child *worker);

void router_send(enum to_router type, struct span head, struct span body);
void router_send_message(const struct link_message *message);
void router_send_settings(void);
void router_fire(const char *tag, struct span data);

/* It would go on with what is no longer true, so it is replaced. */
void router_missed_a_message(void);

/* Asks whether its loop still turns. It is silent while a ping is unanswered. */
void router_ping(void);
void router_ponged(void);
int64_t router_silence_ns(int64_t now_ns); /* all of it, since the server started */

/* Does nothing if `ask` is 0. */
void router_reply(uint64_t ask, enum mw_code code, struct span body);

/* The handler of its link, in router_reports.c. */
void router_on_message(void *router, struct link_message *message);

#endif
