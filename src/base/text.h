/* text.h: turn values, and bytes that users chose, into text that is safe to show. */
#ifndef MW_BASE_TEXT_H
#define MW_BASE_TEXT_H

#include <stdint.h>

#include "base/buf.h"

/* Returned by value, so that `text_duration(ns).text` can be an argument of printf. */
struct phrase {
    char text[32];
};

struct phrase text_duration(int64_t span_ns); /* 250ms, 1.5s, 2m */
struct phrase text_size(uint64_t bytes);      /* 512, 64K, 1.5M */

/* Of a process: "was killed by SIGSEGV"; or if `signal` is 0, "exited with status 1". */
struct phrase text_ending(int signal, int status);

/* RFC 3339 in UTC, with 0 to 9 `digits` after the point; empty outside the years 0 to 9999. */
struct phrase text_date(int64_t seconds, uint32_t nanoseconds, int digits);

#define TEXT_DIGITS "0123456789"

/* Whether `text` is not empty, and has only characters of `alphabet`. */
bool text_is_made_of(const char *text, const char *alphabet);

bool text_is_utf8(struct span text);

/* The size of what comes before the first byte that is not UTF-8. */
size_t text_utf8_size(struct span text);

/* What follows UTF-8's byte order mark, if the text starts with one. */
struct span text_without_mark(struct span text);

/* The line, from 1, on which the byte at `offset` is. */
unsigned text_line_at(struct span text, size_t offset);

/* Appends `text` with control characters (C1 and those of direction too) and bad UTF-8 written
 * as escapes, so that it stays on one line and cannot steer a terminal. */
void text_escape(struct buf *out, struct span text);

/* Like text_escape, but newlines and tabs stay: for tracebacks and stacks. */
void text_escape_lines(struct buf *out, struct span text);

/* Appends `text` as a JSON string that is as safe to show, with U+FFFD for each bad byte. */
void text_quote(struct buf *out, struct span text);
void text_escape_json(struct buf *out, struct span text); /* without the quotes */

/* Appends `text` as valid UTF-8, with U+FFFD for each bad byte. */
void text_repair(struct buf *out, struct span text);

/* At most `size` bytes from the start, without splitting a character. */
struct span text_prefix(struct span text, size_t size);

/* Copies as much as fits without splitting a character. Always ends `out` with a NUL. */
void text_copy(char *out, size_t capacity, struct span text);

/* Matches `*`, `?` and `[...]` as fnmatch(3) does with no flags, so `*` crosses `/` and `.`. */
bool text_glob(const char *glob, const char *text);

/* The edit distance between two names, in any letter case. A swap of neighbours is one edit, and
 * past the first 255 bytes only the lengths count. */
size_t text_distance(struct span a, struct span b);

/* For "did you mean": the first of the nearest names that it was offered. Zero it to start. */
struct suggestion {
    const char *name;
    size_t distance;
};

void text_suggest(struct suggestion *best, const char *typed, const char *name);

#endif
