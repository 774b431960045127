/* site.h: what the runtime tells a site's code. */
#ifndef MW_WORKER_SITE_H
#define MW_WORKER_SITE_H

/* Under the lock: this worker gets no more requests. Only the first time counts. */
void site_note_parting(void);

#endif
