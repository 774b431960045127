/* kind_http.c: misc.GenericHTTP and the download of macros, as calls of http.query. Runs in
 * `mwpool run`. */
#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <mwpool/json.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/text.h"
#include "plan/pass.h"
#include "plan/script.h"
#include "plan/url.h"
#include "plan/value.h"
#include "wire/pack.h"

#define BODY_MAX (48 * MIB) /* with its headers, it must fit in the pool's max_message */

struct response {
    uint64_t status;
    struct span body;
};

static void form_escape(struct buf *out, struct span text)
{
    for (size_t i = 0; i < text.size; i++) {
        unsigned char byte = (unsigned char)text.data[i];

        if (isalnum(byte) || byte == '_' || byte == '.' || byte == '-' || byte == '~')
            buf_append(out, &byte, 1);
        else if (byte == ' ')
            buf_append(out, "+", 1);
        else
            buf_printf(out, "%%%02X", byte);
    }
}

static void form_encode(struct buf *out, json_t *data)
{
    struct buf text = {0};
    const char *key;
    json_t *value;

    json_object_foreach (data, key, value) {
        buf_append(out, "&", out->size > 0);
        form_escape(out, span_of(key));
        buf_append(out, "=", 1);
        buf_clear(&text);
        value_print(&text, value);
        form_escape(out, buf_span(&text));
    }
    buf_release(&text);
}

static int append_json(const char *text, size_t size, void *out)
{
    buf_append(out, text, size);
    return 0;
}

/* Returns the body's type, or NULL if there is no body. */
static const char *make_body(struct buf *body, const json_t *options)
{
    json_t *form = json_object_get(options, "data");
    json_t *document = json_object_get(options, "data-json");

    if (json_object_size(form) > 0) {
        form_encode(body, form);
        return "application/x-www-form-urlencoded";
    }
    if (json_object_size(document) == 0)
        return NULL;
    json_dump_callback(document, append_json, body, JSON_ENSURE_ASCII);
    return "application/json";
}

static void pack_query(struct buf *out, const json_t *options, const char *type, struct span body)
{
    const char *username = value_text(options, "username");
    const char *password = value_text(options, "password");
    bool signs_in = username != NULL && *username != '\0' && password != NULL && *password != '\0';

    pack_map(out, 2 + (type != NULL ? 2 : 0) + (signs_in ? 2 : 0));
    pack_key_text(out, "url", value_text(options, "url"));
    pack_key_uint(out, "max_size", BODY_MAX);
    if (type != NULL) {
        pack_text(out, "headers");
        pack_map(out, 1);
        pack_key_text(out, "Content-Type", type);
        pack_text(out, "body");
        pack_bin(out, body);
    }
    if (signs_in) {
        pack_key_text(out, "username", username);
        pack_key_text(out, "password", password);
    }
}

static void announce(struct actor *actor, const char *method, const char *url)
{
    char *shown = url_shown(url);

    pass_say(actor, LEVEL_INFO, "%s%s %s", pass_is_dry(actor) ? "would send " : "", method, shown);
    free(shown);
}

static void start(struct actor *actor)
{
    const char *url = value_text(actor->options, "url");
    struct buf body = {0};
    struct buf params = {0};

    if (url == NULL) {
        pass_fail(actor, OUTCOME_UNEXPECTED, "the url is null");
        return;
    }

    const char *type = make_body(&body, actor->options);
    announce(actor, type != NULL ? "POST" : "GET", url);
    if (pass_is_dry(actor)) {
        pass_finish(actor, OUTCOME_SUCCESS);
    } else {
        pack_query(&params, actor->options, type, buf_span(&body));
        pass_call(actor, "http.query", buf_span(&params));
    }
    buf_release(&body);
    buf_release(&params);
}

static struct response response_of(const struct mw_answer *answer)
{
    struct response response = {member_uint(answer_result_span(answer), "status"), span_of("")};
    struct span body = member_value(answer_result_span(answer), "body");

    read_bin(&body, &response.body);
    return response;
}

/* Python's parser, and so Kingpin, takes a few things that are not JSON. Each is overwritten with
 * something that is, and that does no harm inside a string. */
static bool is_json_to_python(struct span body)
{
    static const char *const stand_ins[][2] = {
        {"-Infinity", " 0       "}, {"Infinity", " 0      "}, {"NaN", " 0 "},
        {"\\ud", "\\u0"},           {"\\uD", "\\u0"},
    };
    char *text = xmemdup(body.data, body.size);
    size_t size = 0;

    for (size_t i = 0; i < COUNT_OF(stand_ins); i++) {
        for (char *at = text; (at = strstr(at, stand_ins[i][0])) != NULL;)
            at = mempcpy(at, stand_ins[i][1], strlen(stand_ins[i][1]));
    }

    void *packed = mw_json_to_msgpack(text, body.size, &size, NULL);
    bool is_json = packed != NULL || errno == ERANGE;
    free(packed);
    free(text);
    return is_json;
}

static void answered(struct actor *actor, const struct mw_answer *answer)
{
    const struct response response = response_of(answer);
    const char *type = mw_answer_type(answer);

    if (mw_answer_code(answer) != MW_OK) {
        bool timed_out =
            mw_answer_code(answer) == MW_TIMEOUT || (type != NULL && strcmp(type, "timeout") == 0);

        pass_fail(actor, timed_out ? OUTCOME_RECOVERABLE : OUTCOME_UNEXPECTED, "%s",
                  mw_answer_message(answer));
    } else if (response.status == 401) {
        pass_fail(actor, OUTCOME_UNRECOVERABLE, "HTTP 401: the server refused the credentials");
    } else if (response.status / 100 != 2) {
        pass_fail(actor, OUTCOME_RECOVERABLE, "HTTP %" PRIu64 "%s", response.status,
                  response.status / 100 == 3 ? ", a redirect that is not followed" : "");
    } else if (!is_json_to_python(response.body)) {
        pass_fail(actor, OUTCOME_UNRECOVERABLE, "HTTP %" PRIu64 ", but the body is not JSON",
                  response.status);
    } else {
        pass_say(actor, LEVEL_DEBUG, "HTTP %" PRIu64, response.status);
        pass_finish(actor, OUTCOME_SUCCESS);
    }
}

bool kind_http_download(struct buf *text, struct backends *backends, const char *url,
                        int64_t limit_ns, struct buf *why)
{
    struct buf params = {0};

    pack_map(&params, 2);
    pack_key_text(&params, "url", url);
    pack_key_uint(&params, "max_size", SCRIPT_BYTES_MAX);

    struct mw_answer *answer =
        backends_call(backends, BACKEND_HTTP, "http.query", buf_span(&params), limit_ns, why);
    buf_release(&params);
    if (answer == NULL)
        return false;

    const struct response response = response_of(answer);
    if (response.status / 100 == 2)
        buf_append(text, response.body.data, response.body.size);
    else
        buf_printf(why, "HTTP %" PRIu64, response.status);
    mw_answer_free(answer);
    return response.status / 100 == 2;
}

const struct actor_kind kind_http = {
    .name = "misc.GenericHTTP",
    .help = "Sends one request, in the real pass. Only a 2xx whose body is JSON is a success.",
    .options =
        (const struct actor_option[]){
            {"url", TAKES_STRING, true, "an http or https URL"},
            {"data", TAKES_MAP, false, "POST this as a form"},
            {"data-json", TAKES_MAP, false, "or else POST this as JSON"},
            {"username", TAKES_STRING, false, "for Basic authentication"},
            {"password", TAKES_STRING, false, "for Basic authentication"},
            {0},
        },
    .backend = BACKEND_HTTP,
    .limit_ns = 3600 * SECOND,
    .start = start,
    .answered = answered,
};
