/* argument.h: turn what a user typed into a MessagePack value. */
#ifndef MW_CLI_ARGUMENT_H
#define MW_CLI_ARGUMENT_H

#include <mwpool/json.h>

#include "cli/cli.h"

enum argument_style {
    ARGUMENTS_JSON,  /* JSON if it parses, else a string, or binary if it is not UTF-8 */
    ARGUMENTS_WORDS, /* strings as they were typed, as a command takes them */
    ARGUMENTS_TEXT,  /* the same, and not even @FILE is special */
};

/* False for JSON that cannot be converted, which would be a surprise as a string. */
bool argument_pack_text(struct buf *out, enum argument_style style, struct span text,
                        struct mw_json_error *error);

/* The same, but @FILE is that file's bytes and @- is standard input. Says why it fails. */
enum exit_status argument_pack(struct buf *out, enum argument_style style, const char *word);

/* Whether a command would get this word the same from ARGUMENTS_JSON as from ARGUMENTS_WORDS. */
bool argument_is_unambiguous(const char *word);

/* The operands from `first` on, as an array. With ARGUMENTS_JSON they are a map if they are all
 * KEY=VALUE; if only the last ones are, those go to `kwargs`. */
enum exit_status argument_pack_operands(const struct invocation *invocation,
                                        enum argument_style style, int first, struct buf *params,
                                        struct buf *kwargs);

#endif
