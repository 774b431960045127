/* history.h: keep the events that `jobs.events` names, and mark places among them. */
#ifndef MW_SERVICES_JOBS_SQLITE_HISTORY_H
#define MW_SERVICES_JOBS_SQLITE_HISTORY_H

#include <mwpool/worker.h>

/* To what the settings now name, in place of what they did. If false, mw_last_error says why. */
bool history_subscribe(void);

void history_write(void);
void history_settle(bool committed);

/* The server stops, so the next store will have missed nothing. */
void history_end(void);

/* Refuses the request if no events are kept. */
bool history_check_kept(struct mw_request *request);

void event_mark(struct mw_request *request);

#endif
