/* common.c: the store's settings, and small things that all its files need. */
#include "common.h"

#include <endian.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

struct settings settings;

bool settings_read(void)
{
    msgpack_object config = mw_setting("config");
    msgpack_object folder = mw_member(config, "state_dir");

    if (folder.type != MSGPACK_OBJECT_BIN) {
        mw_boot_error("the module `store` is the server's own; it cannot be named in a pool");
        return false;
    }
    settings = (struct settings){
        .path = formatted("%.*s/jobs.db", (int)folder.via.bin.size, folder.via.bin.ptr),
        .lock_path = formatted("%.*s/jobs.lock", (int)folder.via.bin.size, folder.via.bin.ptr),
        .keep_ms = mw_member(config, "keep_ms").via.i64,
        .max_size = mw_member(config, "max_size").via.i64,
        .events = mw_member(config, "events").via.array,
    };
    return true;
}

static int64_t read_clock_us(clockid_t clock)
{
    struct timespec now = {0};

    clock_gettime(clock, &now);
    return (int64_t)now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

int64_t wall_ms(void)
{
    return read_clock_us(CLOCK_REALTIME) / 1000;
}

int64_t steady_us(void)
{
    return read_clock_us(CLOCK_MONOTONIC);
}

void refuse(struct mw_request *request, enum mw_code code, const char *format, ...)
{
    char message[2048];
    va_list args;

    va_start(args, format);
    (void)vsnprintf(message, sizeof(message), format, args);
    va_end(args);
    MW_FAIL(request, .code = code, .not_started = true, .type = "store", .message = message);
}

/* Returns what the value should have been, or NULL. */
static const char *read_option(const struct mw_arg *arg, msgpack_object value)
{
    bool is_count = value.type == MSGPACK_OBJECT_POSITIVE_INTEGER && value.via.u64 <= INT64_MAX;
    bool is_float = value.type == MSGPACK_OBJECT_FLOAT64 || value.type == MSGPACK_OBJECT_FLOAT32;

    if (arg->type == MW_TYPE_INT64) {
        if (!is_count)
            return "a whole number from 0 up";
        *(int64_t *)arg->variable = value.via.i64;
    } else if (arg->type == MW_TYPE_DOUBLE) {
        if (!is_count && !(is_float && value.via.f64 >= 0))
            return "a number of seconds since 1970";
        *(double *)arg->variable = is_count ? (double)value.via.i64 : value.via.f64;
    } else {
        msgpack_object_str text = value.via.str;

        if (value.type != MSGPACK_OBJECT_STR || text.size == 0 ||
            memchr(text.ptr, '\0', text.size) != NULL || !mw_is_utf8(text.ptr, text.size))
            return "a string that is not empty and has no NUL";
        free(*(char **)arg->variable);
        *(char **)arg->variable = copy_bytes(text.ptr, text.size);
    }
    return NULL;
}

static void refuse_unknown_option(struct mw_request *request, const struct mw_arg *args,
                                  size_t count)
{
    char known[128] = "";

    for (size_t i = 0; i < count; i++)
        (void)snprintf(known + strlen(known), sizeof(known) - strlen(known), "%s%s",
                       i > 0 ? ", " : "", args[i].name);
    refuse(request, MW_BAD_REQUEST, "unknown option; %s takes a map with only these: %s",
           mw_info(request)->method, known);
}

bool read_options(struct mw_request *request, msgpack_object map, const struct mw_arg *args,
                  size_t count)
{
    if (map.type == MSGPACK_OBJECT_NIL)
        return true;
    if (map.type != MSGPACK_OBJECT_MAP) {
        refuse_unknown_option(request, args, count);
        return false;
    }
    for (uint32_t i = 0; i < map.via.map.size; i++) {
        const msgpack_object_kv *member = &map.via.map.ptr[i];
        const struct mw_arg *arg = args;

        while (arg < args + count && !msgpack_object_equal(member->key, mw_text(arg->name)))
            arg++;
        if (arg == args + count) {
            refuse_unknown_option(request, args, count);
            return false;
        }

        const char *wanted =
            member->val.type != MSGPACK_OBJECT_NIL ? read_option(arg, member->val) : NULL;
        if (wanted != NULL) {
            refuse(request, MW_BAD_REQUEST, "%s must be %s", arg->name, wanted);
            return false;
        }
    }
    return true;
}

bool lone_map(struct mw_request *request, msgpack_object *map)
{
    msgpack_object filter = mw_nil();

    *map = mw_params(request);
    if (map->type == MSGPACK_OBJECT_MAP && mw_member(*map, "filter").type == MSGPACK_OBJECT_NIL)
        return true;
    if (!MW_ARGS(request, MW_OPTIONAL(filter)))
        return false;
    *map = filter;
    return true;
}

/* An array with a 32-bit count, which page_value fills in. */
static const char page_header[] = {(char)0xdd, 0, 0, 0, 0};

void page_add(struct page *page, msgpack_object item)
{
    if (page->count++ == 0 &&
        msgpack_sbuffer_write(&page->bytes, page_header, sizeof(page_header)) != 0)
        abort();
    encode(&page->bytes, item);
}

msgpack_object page_value(struct page *page)
{
    const uint32_t count = htobe32((uint32_t)page->count);

    if (page->count == 0)
        return mw_array(NULL, 0);
    memcpy(page->bytes.data + 1, &count, sizeof(count));
    return mw_encoded(page->bytes.data, page->bytes.size);
}

void page_release(struct page *page)
{
    msgpack_sbuffer_destroy(&page->bytes);
}

msgpack_object time_value(int64_t ms)
{
    return ms != 0 ? mw_double((double)ms / SECOND_MS) : mw_nil();
}

int64_t time_ms(double seconds)
{
    return (int64_t)(MIN(seconds, 1e15) * SECOND_MS + 0.5);
}
