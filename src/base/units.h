/* units.h: read durations, sizes and counts as settings and flags spell them. Each function
 * returns NULL, or a clause that says what is wrong, to follow the setting's name and value. */
#ifndef MW_BASE_UNITS_H
#define MW_BASE_UNITS_H

#include <stdint.h>

/* 250ms, 1.5s, 2m, 1h, 7d, or a number of seconds; from 0 to ten years. */
const char *units_parse_duration(const char *text, int64_t *span_ns);

/* 64K, 16M, 1.5G, 1T (powers of 1024; B or iB may follow), or a number of bytes; up to 1024T. */
const char *units_parse_size(const char *text, uint64_t *bytes);

/* Decimal digits alone, up to UINT32_MAX. */
const char *units_parse_count(const char *text, uint32_t *count);

/* N or MIN..MAX, where MIN is at most MAX. N sets both. */
const char *units_parse_range(const char *text, uint32_t *low, uint32_t *high);

#endif
