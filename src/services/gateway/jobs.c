/* jobs.c: turn requests under /jobs into calls to the job store. Runs in the gateway. */
#include "services/gateway/jobs.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

#include "services/gateway/guard.h"
#include "services/gateway/routes.h"

enum {
    OPTIONS_MAX = 8, /* of a submission or a listing; the store says which it knows */
    TEXT_SIZE = NAME_BYTES_MAX + 1,
};

/* A listing's query, as the store's filter. */
struct filter {
    msgpack_object_kv members[OPTIONS_MAX];
    char names[OPTIONS_MAX][TEXT_SIZE], values[OPTIONS_MAX][TEXT_SIZE];
    size_t count;
    bool is_faulty;
};

static bool is_key(const msgpack_object_kv *member, const char *key)
{
    return msgpack_object_equal(member->key, mw_text(key));
}

static bool decode_params(struct exchange *exchange, msgpack_unpacked *params)
{
    msgpack_unpacked_init(params);
    return msgpack_unpack_next(params, exchange->params.data, exchange->params.size, NULL) ==
               MSGPACK_UNPACK_SUCCESS ||
           exchange_refuse(exchange, MW_OVERLOADED, "the gateway is out of memory");
}

/* MessagePack can repeat a key, and the store need not take the one that we would. */
static bool check_methods(struct exchange *exchange, msgpack_object params)
{
    if (params.type == MSGPACK_OBJECT_ARRAY)
        return guard_check_job(exchange,
                               params.via.array.size > 0 ? params.via.array.ptr[0] : mw_nil());
    for (size_t i = 0; i < params.via.map.size; i++)
        if (is_key(&params.via.map.ptr[i], "method") &&
            !guard_check_job(exchange, params.via.map.ptr[i].val))
            return false;
    return guard_check_job(exchange, mw_member(params, "method"));
}

bool jobs_check_submission(struct exchange *exchange)
{
    msgpack_unpacked params;
    bool welcome = decode_params(exchange, &params) && check_methods(exchange, params.data);

    msgpack_unpacked_destroy(&params);
    return welcome;
}

static void add_location(struct exchange *exchange, msgpack_object_str id)
{
    char path[sizeof("/jobs/") + (size_t)3 * NAME_BYTES_MAX];
    char *next = stpcpy(path, "/jobs/");

    for (size_t i = 0; i < id.size && i < NAME_BYTES_MAX; i++) {
        unsigned char letter = (unsigned char)id.ptr[i];
        bool is_plain = isalnum(letter) || letter == '-' || letter == '_';

        next += snprintf(next, sizeof("%00"), is_plain ? "%c" : "%%%02X", letter);
    }
    exchange_add_header(exchange, MHD_HTTP_HEADER_LOCATION, path);
}

static void reply_submitted(struct exchange *exchange, const struct mw_answer *answer)
{
    const msgpack_object *id = mw_answer_result(answer);

    if (id == NULL || id->type != MSGPACK_OBJECT_STR) {
        exchange_reply_answer(exchange, answer);
        return;
    }
    exchange_reply_body(exchange, MHD_HTTP_ACCEPTED,
                        body_of_answer(exchange->reply_format, answer));
    add_location(exchange, id->via.str);
}

static void submit(struct exchange *exchange, msgpack_object job)
{
    msgpack_object method = mw_member(job, "method"), params = mw_member(job, "params");
    msgpack_object_kv options[OPTIONS_MAX];
    size_t count = 0;

    if (job.type != MSGPACK_OBJECT_MAP || job.via.map.size > OPTIONS_MAX) {
        exchange_refuse(exchange, MW_BAD_REQUEST,
                        "a job is an object: method, and perhaps params, kwargs, id, delay_ms, "
                        "retries and backoff_ms");
        return;
    }
    for (size_t i = 0; i < job.via.map.size; i++)
        if (!is_key(&job.via.map.ptr[i], "method") && !is_key(&job.via.map.ptr[i], "params"))
            options[count++] = job.via.map.ptr[i];
    if (params.type == MSGPACK_OBJECT_NIL)
        params = mw_array(NULL, 0);
    if (guard_check_job(exchange, method))
        exchange_call(exchange, "job.submit", MW_ARRAY(method, params, mw_map(options, count)),
                      reply_submitted);
}

void jobs_serve_submit(struct exchange *exchange)
{
    msgpack_unpacked job;

    if (decode_params(exchange, &job))
        submit(exchange, job.data);
    msgpack_unpacked_destroy(&job);
}

/* A query has only text. What is not a name, and reads as a number, is one. */
static msgpack_object filter_value(const char *name, const char *text)
{
    const char *magnitude = text + (text[0] == '-');
    const size_t digits = strspn(magnitude, "0123456789");
    char *end = NULL;
    double number = strtod(text, &end);

    if (strcmp(name, "method") == 0 || digits == 0 || *end != '\0')
        return mw_text(text);
    return magnitude[digits] == '\0' ? mw_int(strtoll(text, NULL, 10)) : mw_double(number);
}

static enum MHD_Result note_filter(void *context, enum MHD_ValueKind kind, const char *name,
                                   const char *value)
{
    struct filter *filter = context;
    const size_t i = filter->count;

    (void)kind;
    filter->is_faulty = i == OPTIONS_MAX || value == NULL ||
                        !exchange_decode(name, strlen(name), filter->names[i], TEXT_SIZE) ||
                        !exchange_decode(value, strlen(value), filter->values[i], TEXT_SIZE);
    if (filter->is_faulty)
        return MHD_NO;
    filter->members[filter->count++] = (msgpack_object_kv){
        mw_text(filter->names[i]), filter_value(filter->names[i], filter->values[i])};
    return MHD_YES;
}

void jobs_serve_list(struct exchange *exchange)
{
    struct filter filter = {.count = 0};

    MHD_get_connection_values(exchange->http, MHD_GET_ARGUMENT_KIND, note_filter, &filter);
    if (filter.is_faulty)
        exchange_refuse(
            exchange, MW_BAD_REQUEST,
            "the query must be at most %d of NAME=VALUE, each %d bytes of UTF-8 at most",
            OPTIONS_MAX, NAME_BYTES_MAX);
    else
        exchange_call(exchange, "job.list", MW_ARRAY(mw_map(filter.members, filter.count)),
                      exchange_reply_answer);
}

void jobs_serve_one(struct exchange *exchange)
{
    exchange_call(exchange, exchange->route->method, MW_ARRAY(mw_text(exchange->name)),
                  exchange_reply_answer);
}
