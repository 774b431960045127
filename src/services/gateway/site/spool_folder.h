/* spool_folder.h: the folder of a gateway's spool, and what dead gateways have left in theirs. */
#ifndef MW_SERVICES_GATEWAY_SITE_SPOOL_FOLDER_H
#define MW_SERVICES_GATEWAY_SITE_SPOOL_FOLDER_H

#define SPOOL_FILE_PREFIX "body-"

/* Empties each spool of the state folder that no living gateway has claimed. */
void spool_folders_sweep(void);

/* Makes this gateway's, if it is missing, and claims it. A failure is logged. */
void spool_folder_claim(void);

#endif
