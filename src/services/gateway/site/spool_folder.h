/* spool_folder.h: the folder of this gateway's spool, and what dead gateways have left. */
#ifndef MW_SERVICES_GATEWAY_SITE_SPOOL_FOLDER_H
#define MW_SERVICES_GATEWAY_SITE_SPOOL_FOLDER_H

#include <ev.h>

#define SPOOL_FILE_PREFIX "body-"

void spool_folder_open(struct ev_loop *loop);
void spool_folder_close(void); /* once it is empty */

const char *spool_folder_path(void);

/* For when it has vanished. A failure is logged. */
void spool_folder_make(void);

#endif
