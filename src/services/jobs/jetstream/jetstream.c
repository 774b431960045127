/* jetstream.c: match JetStream's responses to our requests. Runs in the bridge. */
#include "services/jobs/jetstream/jetstream.h"

#include <ev.h>
#include <inttypes.h>
#include <mwpool/json.h>
#include <stdlib.h>
#include <uthash.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "services/jobs/engine/values.h"
#include "services/nats/unique.h"
#include "wire/base64.h"

#define PATIENCE_NS (10 * SECOND)
#define RESEND_NS (2 * SECOND)
#define BUSY_PAUSE_NS (250 * MILLISECOND)
#define LATENESS_MAX_NS (500 * MILLISECOND)
#define FIRST_PAUSE_NS MILLISECOND

/* Each says that nothing was done, and that the same request may succeed in a moment. */
static const int64_t passing_codes[] = {
    10008, /* there is no leader */
    10063, /* the leader has lost count of what it has proposed */
    10118, /* the stream's nodes are down */
    10158, /* a message with this id is being stored, or may yet fail to be */
    10163, /* a new leader has yet to catch up, and cannot compare revisions */
    10167, /* too many requests */
};

enum {
    ABSENCES_MAX = 12, /* while a leader is elected or a stream is made, nothing is there */
    PAUSES_MAX = 8,
};

struct request {
    uint64_t number;
    char *subject, *reply, *header_text, *data;
    struct publication what;
    response_callback *callback;
    void *context;
    int64_t deadline_ns;
    int64_t due_ns; /* when its timer should fire */
    unsigned absences, pauses, refusals;
    char *refusal;  /* the words of the last of those */
    int unanswered; /* copies of it */
    bool expects_stream;
    ev_timer timer;
    UT_hash_handle hh;
};

static struct {
    char *inbox;
    struct request *requests;
    uint64_t last_number;
} jetstream;

static void finish(struct request *request, const struct response *response)
{
    ev_timer_stop(mw_loop(), &request->timer);
    HASH_DELETE(hh, jetstream.requests, request);
    request->callback(request->context, response);
    free(request->subject);
    free(request->reply);
    free(request->header_text);
    free(request->data);
    free(request->refusal);
    free(request);
}

/* A frozen bridge neither resends nor reads, so that time is not JetStream's silence. */
static void excuse_own_pause(struct request *request)
{
    const int64_t now = clock_now_ns();

    if (now > request->due_ns + LATENESS_MAX_NS && request->pauses++ < PAUSES_MAX)
        request->deadline_ns =
            MAX(request->deadline_ns + now - request->due_ns, now + RESEND_NS / 2);
    request->due_ns = now;
}

static void wait_for(struct request *request, int64_t span_ns)
{
    excuse_own_pause(request);
    request->due_ns += span_ns;
    request->timer.repeat = clock_seconds(span_ns);
    ev_timer_again(mw_loop(), &request->timer);
}

static void publish(struct request *request)
{
    request->unanswered++;
    link_publish(&request->what);
}

static void send_request(struct request *request)
{
    if (link_is_up())
        publish(request);
    wait_for(request, RESEND_NS);
}

static void on_silence(struct ev_loop *loop UNUSED, ev_timer *timer, int events UNUSED)
{
    struct request *request = timer->data;
    const char *silence = request->refusal ? request->refusal : "JetStream does not respond";
    const char *trouble = link_is_up() ? silence : "NATS cannot be reached";

    excuse_own_pause(request);
    if (clock_now_ns() < request->deadline_ns)
        send_request(request);
    else
        finish(request, &(struct response){trouble, JETSTREAM_SILENT});
}

int64_t jetstream_pause_ns(unsigned tries)
{
    return MIN(FIRST_PAUSE_NS << 2 * MIN(tries, 8), BUSY_PAUSE_NS);
}

static bool is_passing(int64_t code)
{
    for (size_t i = 0; i < COUNT_OF(passing_codes); i++)
        if (code == passing_codes[i])
            return true;
    return false;
}

static void take_refusal(struct request *request, const char *words)
{
    free(request->refusal);
    request->refusal = xstrdup(words);
    wait_for(request, jetstream_pause_ns(request->refusals++));
}

static void take_body(struct request *request, msgpack_object body)
{
    const msgpack_object error = mw_member(body, "error");
    const struct span words = string_of(mw_member(error, "description"));
    char *trouble = xmemdup(words.data, words.size);
    struct response response = {.code = count_of(mw_member(error, "err_code")),
                                .body = body,
                                .place = count_of(mw_member(body, "seq")),
                                .is_one_of_several = request->unanswered > 0};

    if (error.type != MSGPACK_OBJECT_NIL)
        response.trouble = words.size > 0 ? trouble : "JetStream refuses";
    if (response.trouble != NULL && is_passing(response.code))
        take_refusal(request, response.trouble);
    else if (response.code == JETSTREAM_NO_STREAM && request->expects_stream &&
             ++request->absences < ABSENCES_MAX)
        wait_for(request, BUSY_PAUSE_NS);
    else
        finish(request, &response);
    free(trouble);
}

static struct request *find(const char *reply)
{
    const uint64_t number = strtoull(reply + strlen(jetstream.inbox), NULL, 10);
    struct request *request;

    HASH_FIND(hh, jetstream.requests, &number, sizeof(number), request);
    return request;
}

static void on_too_large(const struct publication *what)
{
    struct request *request = find(what->reply);

    if (request != NULL)
        finish(request, &(struct response){"it is over the NATS server's max_payload"});
}

static void receive(natsMsg *message)
{
    struct request *request = find(natsMsg_GetSubject(message));
    msgpack_object body;

    if (request == NULL)
        return;
    request->unanswered--;
    if (natsMsg_IsNoResponders(message)) {
        if (++request->absences < ABSENCES_MAX)
            wait_for(request, BUSY_PAUSE_NS);
        else
            finish(request, &(struct response){"JetStream is not enabled, or has no leader",
                                               JETSTREAM_ABSENT});
        return;
    }

    msgpack_zone *zone = msgpack_zone_new(MSGPACK_ZONE_CHUNK_SIZE);
    if (zone == NULL)
        return; /* it will be asked again */
    if (mw_json_to_object(natsMsg_GetData(message), (size_t)natsMsg_GetDataLength(message), zone,
                          &body, NULL))
        take_body(request, body);
    else
        finish(request, &(struct response){"JetStream's response is not JSON"});
    msgpack_zone_free(zone);
}

void jetstream_open(void)
{
    jetstream.inbox = xasprintf("_INBOX.%s.", unique_create().text);
    link_listen(xasprintf("%s*", jetstream.inbox), receive);
}

static struct request *start(const struct publication *what, response_callback *callback,
                             void *context)
{
    struct request *request = xcalloc(1, sizeof(*request));

    request->number = ++jetstream.last_number;
    request->what = *what;
    request->what.on_too_large = on_too_large;
    request->what.subject = request->subject = xstrdup(what->subject);
    request->what.reply = request->reply =
        xasprintf("%s%" PRIu64, jetstream.inbox, request->number);
    request->what.data = request->data = xmemdup(what->data, what->size);
    if (what->header != NULL)
        request->what.header_text = request->header_text = xstrdup(what->header_text);
    request->callback = callback;
    request->context = context;
    request->due_ns = clock_now_ns();
    request->deadline_ns = request->due_ns + PATIENCE_NS;
    ev_init(&request->timer, on_silence);
    request->timer.data = request;
    HASH_ADD(hh, jetstream.requests, number, sizeof(request->number), request);
    send_request(request);
    return request;
}

void jetstream_send(const struct publication *what, response_callback *callback, void *context)
{
    start(what, callback, context)->expects_stream = true;
}

void jetstream_ask(const char *verb, const char *name, msgpack_object request,
                   response_callback *callback, void *context)
{
    char *subject = xasprintf("$JS.API.%s.%s", verb, name);
    char *json = mw_json_from_object(&request, MW_JSON_COMPACT);

    if (json == NULL)
        abort(); /* we made the request, so there is no memory */
    jetstream_send(&(struct publication){.subject = subject, .data = json, .size = strlen(json)},
                   callback, context);
    free(json);
    free(subject);
}

void jetstream_look_up(const char *kind, const char *name, response_callback *callback,
                       void *context)
{
    char *subject = xasprintf("$JS.API.%s.INFO.%s", kind, name);

    (void)start(&(struct publication){.subject = subject, .data = ""}, callback, context);
    free(subject);
}

void jetstream_delete(const char *stream, int64_t place, response_callback *callback, void *context)
{
    jetstream_ask("STREAM.MSG.DELETE", stream,
                  MW_MAP({mw_text("seq"), mw_int(place)}, {mw_text("no_erase"), mw_bool(true)}),
                  callback, context);
}

void jetstream_purge(const char *stream, const char *subject, int64_t place,
                     response_callback *callback, void *context)
{
    jetstream_ask(
        "STREAM.PURGE", stream,
        MW_MAP({mw_text("seq"), mw_int(place + 1)}, {mw_text("filter"), mw_text(subject)}),
        callback, context);
}

bool jetstream_has_removed(const struct response *response)
{
    return response->trouble == NULL &&
           !msgpack_object_equal(mw_member(response->body, "purged"), mw_int(0));
}

void jetstream_read_from(const char *stream, const char *subject, int64_t place,
                         response_callback *callback, void *context)
{
    jetstream_ask(
        "STREAM.MSG.GET", stream,
        MW_MAP({mw_text("seq"), mw_int(place)}, {mw_text("next_by_subj"), mw_text(subject)}),
        callback, context);
}

int64_t jetstream_take_message(const struct response *response, struct buf *data)
{
    const msgpack_object message = mw_member(response->body, "message");

    buf_clear(data);
    (void)base64_decode(data, string_of(mw_member(message, "data"))); /* or it cannot be read */
    if (data->failed)
        abort(); /* or it would look deleted */
    return count_of(mw_member(message, "seq"));
}

/* The timers run on, so that a connection that keeps breaking cannot put off their deadlines. */
void jetstream_resend(void)
{
    for (struct request *each = jetstream.requests; each != NULL; each = each->hh.next)
        publish(each);
}
