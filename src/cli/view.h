/* view.h: turn a server's answers into text for people. Whatever came from the server is escaped.
 * A member that is missing or of another type reads as empty or 0, so that a server of another
 * version still gives a readable page. */
#ifndef MW_CLI_VIEW_H
#define MW_CLI_VIEW_H

#include "base/text.h"
#include "cli/cli.h"
#include "wire/answer.h"
#include "wire/read.h"

/* A member that is a number of seconds; "-" if there is none. */
struct phrase member_duration(struct span map, const char *key);

/* An encoded value for people to read: as JSON on one line, even if keys repeat. No newline. */
void view_json(struct buf *out, struct span value);

/* A command's whole output as JSON: indented on a terminal, and otherwise one line. False if JSON
 * cannot hold the value; `out` is then the encoded error. */
bool view_result(struct buf *out, struct span value);

/* One line: {"result": ...} or {"error": ...}. Returns whether it is the first. */
bool view_answer(struct buf *out, const struct mw_answer *answer);

/* These end with a newline. Text of several lines goes behind a margin, so that none of them can
 * pass for one of ours: all of a block, or all but the first line, which continues the present one.
 */
void view_block(struct buf *out, struct span text);
void view_lines(struct buf *out, struct span text);

/* With no margin: for a result, and for stacks, in which the server has escaped each name. */
void view_page(struct buf *out, struct span text);

/* Writes `out` to standard output and releases it. */
enum exit_status view_print(struct buf *out);

/* Columns as wide as their cells. Cells are added row by row. */
struct table {
    const char *const *headings; /* up to a NULL; one that starts with '>' is aligned right */
    struct buf cells;
};

void table_text(struct table *table, struct span text); /* "-" if it is empty */
void table_printf(struct table *table, const char *format, ...) PRINTF_LIKE(2, 3);
/* `http`, if that names a site's request; else the map's method. Then its label. */
void table_work(struct table *table, struct span row, struct span http);

/* Appends the table, unless it has no rows, and releases it. */
void table_finish(struct table *table, struct buf *out, int indent);

#endif
