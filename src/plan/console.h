/* console.h: what `mwpool run` shows: its log and, below that on a terminal, a live picture. */
#ifndef MW_PLAN_CONSOLE_H
#define MW_PLAN_CONSOLE_H

#include "base/log.h"

/* The log goes to standard error or, in colour, to standard output. */
void console_open(enum log_level least, bool color);

/* The message is escaped here, so callers pass users' text as it is. */
void console_say(enum log_level level, const char *format, ...) PRINTF_LIKE(2, 3);
void console_vsay(enum log_level level, const char *label, const char *format, va_list args)
    PRINTF_LIKE(3, 0);
bool console_wants(enum log_level level);

/* Also takes Python's names, in any letter case. */
bool console_parse_level(const char *name, enum log_level *level);

bool console_is_terminal(void);

/* How many rows a picture may have; 0 without a terminal. */
unsigned console_rows(void);

/* Replaces the picture with these lines, which are safe to show. The next log line erases it. */
void console_draw(struct span lines);

/* Shows a prompt. On a terminal it stays below the log, after its label, in place of the picture;
 * otherwise it goes to standard output. `was_echoed` says that the user has ended its line. */
void console_ask(const char *label, const char *prompt);
void console_end_question(bool was_echoed);

#endif
