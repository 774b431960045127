/* lines.h: cut what a program writes into lines, in bounded memory. */
#ifndef MW_STDIO_LINES_H
#define MW_STDIO_LINES_H

#include "base/buf.h"

/* Never blank, and without its line end or a byte order mark. */
struct line {
    struct span text;
    bool is_object;     /* it starts as a JSON object does */
    bool is_cut;        /* it was too long, so this is only its start and its end */
    bool is_unfinished; /* the output ended before its newline */
};

/* Set the first two, and zero the rest. */
struct lines {
    void (*take)(const struct line *line);
    size_t object_limit; /* any other line is kept only as far as the log would show it */

    struct buf partial;
    bool is_cut;
};

void lines_feed(struct lines *lines, struct span chunk);

/* At the end of the output: takes a last line that has no newline. */
void lines_finish(struct lines *lines);

/* Writes it to the pool's log, after the program's name. */
void line_log(const char *name, const struct line *line);

#endif
