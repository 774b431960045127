/* common.h: what every file of the store uses: its settings, the time, options and pages. */
#ifndef MW_STORE_COMMON_H
#define MW_STORE_COMMON_H

#include <mwpool/worker.h>
#include <sys/param.h>

#include "common/util.h"

#define NEVER INT64_MAX
#define SECOND_MS INT64_C(1000)
#define YEAR_MS (SECOND_MS * 3600 * 24 * 365)

struct settings {
    char *path;      /* of the database */
    char *lock_path; /* of the file whose lock says which store owns it */
    int64_t keep_ms;
    int64_t max_size;
    msgpack_object_array events; /* globs */
};

extern struct settings settings;

/* From the pool's `config`. False after mw_boot_error. */
bool settings_read(void);

int64_t wall_ms(void);   /* for what is stored */
int64_t steady_us(void); /* for what is not */

/* A sentence as an error of this code, of the type "store". */
void refuse(struct mw_request *request, enum mw_code code, const char *format, ...) MW_PRINTF(3);

/* Checks a map of options against `args`, or refuses the request. Nil is an empty map. A variable
 * is an int64_t, a double for a time, or a TEXT_OPTION, which is the caller's to free, even on
 * failure. */
bool read_options(struct mw_request *request, msgpack_object map, const struct mw_arg *args,
                  size_t count);
#define TEXT_OPTION(variable)                                                                      \
    {                                                                                              \
#variable, &(variable), MW_TYPE_TEXT, true                                                 \
    }
#define READ_OPTIONS(request, map, ...)                                                            \
    read_options(request, map, MW_LIST_(struct mw_arg, __VA_ARGS__))

/* A filter: the arguments by name, or the one argument. False once the request has been refused. */
bool lone_map(struct mw_request *request, msgpack_object *map);

/* An array that is encoded item by item, from rows that do not last. */
struct page {
    msgpack_sbuffer bytes;
    int64_t count;
};

void page_add(struct page *page, msgpack_object item);
msgpack_object page_value(struct page *page);
void page_release(struct page *page);

/* A time as the methods give and take it: seconds since 1970. 0 stands for none, and is nil. */
msgpack_object time_value(int64_t ms);
int64_t time_ms(double seconds);

#endif
