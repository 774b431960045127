/* url.h: the URLs in a plan. */
#ifndef MW_PLAN_URL_H
#define MW_PLAN_URL_H

#include "base/buf.h"

bool url_is_http(const char *name); /* or https */

/* These return a copy for messages, without a URL's user, password, query and fragment. */
char *url_shown(const char *url);
char *url_or_path_shown(const char *name);

/* The same for each URL, or path with a query, in text that other code has written. */
char *url_text_shown(struct span text);

#endif
