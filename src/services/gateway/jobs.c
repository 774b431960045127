/* jobs.c: turn requests under /jobs into job.* calls. Runs in the gateway. */
#include "services/gateway/jobs.h"

#include <stdio.h>
#include <stdlib.h>

#include "wire/pack.h"
#include "wire/read.h"

enum {
    OPTIONS_MAX = 8, /* of a submission or a listing; the job engine says which it knows */
};

static void reply_submitted(struct exchange *exchange, const struct message *answer)
{
    struct span result = answer->result, id;
    struct buf path = {0};

    if (answer->error.size > 0 || !read_str(&result, &id)) {
        exchange_reply_answer(exchange, answer);
        return;
    }
    buf_printf(&path, "/jobs/");
    head_encode(&path, id);
    http_add_header(&exchange->http, "Location", buf_text(&path));
    buf_release(&path);
    exchange_reply_as(exchange, HTTP_STATUS_ACCEPTED, answer);
}

/* Appends a map of the members that a submission has besides its method and params. */
static void pack_options(struct buf *out, struct span members)
{
    struct span options[OPTIONS_MAX], key, value, name;
    size_t count = 0;

    while (read_value(&members, &key) && read_value(&members, &value)) {
        options[count] = (struct span){key.data, key.size + value.size};
        count += !read_str(&key, &name) || (!span_is(name, "method") && !span_is(name, "params"));
    }
    pack_map(out, count);
    for (size_t i = 0; i < count; i++)
        buf_append(out, options[i].data, options[i].size);
}

void jobs_serve_submit(struct exchange *exchange)
{
    const struct span job = buf_span(&exchange->payload.params);
    struct span members = job, method, arguments;
    struct buf params = {0};
    uint32_t count;

    if (!read_map(&members, &count) || count > OPTIONS_MAX ||
        !read_member(job, "method", &method)) {
        exchange_refuse(exchange, MW_BAD_REQUEST,
                        "a job is an object: method, and perhaps params, kwargs, id, delay_ms, "
                        "retries and backoff_ms");
        return;
    }
    pack_array(&params, 3);
    buf_append(&params, method.data, method.size);
    if (read_member(job, "params", &arguments) && !read_nil(&arguments))
        buf_append(&params, arguments.data, arguments.size);
    else
        pack_array(&params, 0);
    pack_options(&params, members);
    exchange_call(exchange, "job.submit", &params, false, reply_submitted);
}

/* A query has only text. What is not a name, and reads as a number, is one. */
static void pack_filter(struct buf *out, const char *name, const char *text)
{
    const char *magnitude = text + (text[0] == '-');
    const size_t digits = strspn(magnitude, "0123456789");
    char *end = NULL;
    const double number = strtod(text, &end);

    pack_text(out, name);
    if (strcmp(name, "method") == 0 || digits == 0 || *end != '\0')
        pack_text(out, text);
    else if (magnitude[digits] == '\0')
        pack_int(out, strtoll(text, NULL, 10));
    else
        pack_double(out, number);
}

void jobs_serve_list(struct exchange *exchange)
{
    struct span query = span_of(exchange->http.head.query), pair;
    char names[OPTIONS_MAX][NAME_BYTES_MAX + 1], values[OPTIONS_MAX][NAME_BYTES_MAX + 1];
    struct buf params = {0};
    size_t count = 0;

    for (; head_next_item(&query, '&', &pair); count++) {
        if (count == OPTIONS_MAX ||
            !head_decode_pair(pair, names[count], values[count], sizeof(names[0]))) {
            exchange_refuse(
                exchange, MW_BAD_REQUEST,
                "the query must be at most %d of NAME=VALUE, each %d bytes of UTF-8 at most",
                OPTIONS_MAX, NAME_BYTES_MAX);
            return;
        }
    }
    pack_array(&params, 1);
    pack_map(&params, count);
    for (size_t i = 0; i < count; i++)
        pack_filter(&params, names[i], values[i]);
    exchange_call(exchange, "job.list", &params, false, exchange_reply_answer);
}

static void call_for_job(struct exchange *exchange, const char *method)
{
    struct buf params = {0};

    pack_array(&params, 1);
    pack_text(&params, exchange->name);
    exchange_call(exchange, method, &params, false, exchange_reply_answer);
}

void jobs_serve_get(struct exchange *exchange)
{
    call_for_job(exchange, "job.get");
}

void jobs_serve_verb(struct exchange *exchange)
{
    char method[METHOD_NAME_MAX + 1];

    (void)snprintf(method, sizeof(method), "job.%s", strrchr(exchange->http.head.path, '/') + 1);
    call_for_job(exchange, method);
}
