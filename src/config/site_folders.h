/* site_folders.h: the state folders of sites for which none is named. Each is LABEL-PORT-DIGEST, in
 * a *base* that holds only such folders. */
#ifndef MW_CONFIG_SITE_FOLDERS_H
#define MW_CONFIG_SITE_FOLDERS_H

#include "config/config.h"

#define SITE_FOLDER_PROJECT "project" /* there: a link to the application's directory */
#define SITE_FOLDER_START "start"     /* and one to where the server was started */

/* The same for the same application, addresses and user. `name` may be NULL. NULL if no base can
 * be used. The caller frees it. */
char *site_folders_choose(const struct config *config, const char *name);

/* Appends the path of each folder in each base that this user could have used, with a NUL. */
void site_folders_list(struct buf *paths);

/* The application's directory, through any release link, so that it holds after a deploy. */
const char *site_folders_project(const struct config *config, const struct config_web *web);

#endif
