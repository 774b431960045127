/* timestamp.h: times as users type and read them. The server's are seconds since 1970. */
#ifndef MW_CLI_TIMESTAMP_H
#define MW_CLI_TIMESTAMP_H

#include "base/text.h"
#include "cli/cli.h"

/* A duration before now, @SECONDS, or a date with perhaps a time, which is local unless it has a
 * zone. Leaves `seconds` alone if the option was not given. */
enum exit_status timestamp_option(const struct invocation *invocation, const char *name,
                                  double *seconds);

/* In local time. */
struct phrase timestamp_text(double seconds);

#endif
