/* argument.h: turn what a user typed into a MessagePack value. */
#ifndef MW_CLI_ARGUMENT_H
#define MW_CLI_ARGUMENT_H

#include <mwpool/json.h>

#include "cli/cli.h"

/* JSON if it parses, else a string, or binary if it is not UTF-8. False for JSON that cannot be
 * converted, which would be a surprise as a string. */
bool argument_pack_text(struct buf *out, struct span text, struct mw_json_error *error);

/* The same, but @FILE is that file's bytes and @- is standard input. Says why it fails. */
enum exit_status argument_pack(struct buf *out, const char *word);

/* The operands from `first` on, as an array, or as a map if they are all KEY=VALUE. If only the
 * last ones are, those go to `kwargs`. */
enum exit_status argument_pack_params(const struct invocation *invocation, int first,
                                      struct buf *params, struct buf *kwargs);

#endif
