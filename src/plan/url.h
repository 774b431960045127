/* url.h: the URLs in a plan. */
#ifndef MW_PLAN_URL_H
#define MW_PLAN_URL_H

#include <stdbool.h>

bool url_is_http(const char *name); /* or https */

/* These return a copy for messages, without a URL's user and password. */
char *url_shown(const char *url);
char *url_or_path_shown(const char *name);

#endif
