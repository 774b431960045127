/* allow.h: a service may call every method, so it must itself keep outside callers to what their
 * listener allows. The rule is the one that the router applies to other listeners. */
#ifndef MW_SERVICES_COMMON_ALLOW_H
#define MW_SERVICES_COMMON_ALLOW_H

#include <stdbool.h>

enum allowance {
    ALLOW_YES,
    ALLOW_NEVER, /* it would act on the service's own connection, and so on all of its callers */
    ALLOW_ADMIN, /* an admin method that the list does not name as such */
    ALLOW_UNLISTED,
};

/* `globs` is the listener's `allow`, ending in NULL; with none, all but the admin methods pass. */
enum allowance allow_method(char *const *globs, const char *method);

/* Whether the list alone lets it pass, for a method that the service stands in for. */
bool allow_lists(char *const *globs, const char *method);

#endif
