/* jetstream.c: match JetStream's responses to our requests. Runs in the bridge. */
#include "services/jobs/jetstream/jetstream.h"

#include <ev.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/param.h>
#include <uthash.h>

#include "services/common/clock.h"
#include "services/common/util.h"
#include "services/common/values.h"
#include "services/jobs/jetstream/token.h"

#define PATIENCE_S 10.0
#define RESEND_S 2.0
#define BUSY_PAUSE_S 0.25
#define LATENESS_MAX_S 0.5

enum {
    JETSTREAM_NO_LEADER = 10008,
    ABSENCES_MAX = 12, /* while a leader is elected or a stream is made, nothing is there */
    PAUSES_MAX = 8,
};

struct request {
    uint64_t number;
    char *subject, *reply, *header_text, *data;
    struct publication what;
    response_callback *callback;
    void *context;
    double deadline;
    double due; /* when its timer should fire */
    unsigned absences, pauses;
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
    free(request);
}

/* A frozen bridge neither resends nor reads, so that time is not JetStream's silence. */
static void excuse_own_pause(struct request *request)
{
    const double now = steady_s();

    if (now > request->due + LATENESS_MAX_S && request->pauses++ < PAUSES_MAX)
        request->deadline = MAX(request->deadline + now - request->due, now + RESEND_S / 2);
    request->due = now;
}

static void wait_for(struct request *request, double seconds)
{
    excuse_own_pause(request);
    request->due += seconds;
    request->timer.repeat = seconds;
    ev_timer_again(mw_loop(), &request->timer);
}

static void send_request(struct request *request)
{
    if (link_is_up())
        link_publish(&request->what);
    wait_for(request, RESEND_S);
}

static void on_silence(struct ev_loop *loop UNUSED, ev_timer *timer, int events UNUSED)
{
    struct request *request = timer->data;
    const char *trouble = link_is_up() ? "JetStream does not respond" : "NATS cannot be reached";

    excuse_own_pause(request);
    if (steady_s() < request->deadline)
        send_request(request);
    else
        finish(request, &(struct response){trouble, JETSTREAM_SILENT});
}

static void take_body(struct request *request, msgpack_object body)
{
    const msgpack_object error = mw_member(body, "error");
    char *trouble = text_of(mw_member(error, "description"));
    struct response response = {trouble, integer_of(mw_member(error, "err_code")), body};

    if (error.type != MSGPACK_OBJECT_NIL && trouble == NULL)
        response.trouble = "JetStream refuses";
    if (response.code == JETSTREAM_NO_LEADER ||
        (response.code == JETSTREAM_NO_STREAM && request->expects_stream &&
         ++request->absences < ABSENCES_MAX))
        wait_for(request, BUSY_PAUSE_S);
    else
        finish(request, &response);
    free(trouble);
}

static void receive(natsMsg *message)
{
    uint64_t number = strtoull(natsMsg_GetSubject(message) + strlen(jetstream.inbox), NULL, 10);
    struct request *request;
    msgpack_object body;

    HASH_FIND(hh, jetstream.requests, &number, sizeof(number), request);
    if (request == NULL)
        return;
    if (natsMsg_IsNoResponders(message)) {
        if (++request->absences < ABSENCES_MAX)
            wait_for(request, BUSY_PAUSE_S);
        else
            finish(request, &(struct response){"JetStream is not enabled, or has no leader",
                                               JETSTREAM_ABSENT});
        return;
    }

    msgpack_zone *zone = must(msgpack_zone_new(MSGPACK_ZONE_CHUNK_SIZE));
    if (mw_json_to_object(natsMsg_GetData(message), (size_t)natsMsg_GetDataLength(message), zone,
                          &body, NULL))
        take_body(request, body);
    else
        finish(request, &(struct response){"JetStream's response is not JSON"});
    msgpack_zone_free(zone);
}

void jetstream_open(void)
{
    jetstream.inbox = formatted("_INBOX.%s.", token_create().text);
    link_listen(formatted("%s*", jetstream.inbox), receive);
}

static struct request *start(const struct publication *what, response_callback *callback,
                             void *context)
{
    struct request *request = zeroed(sizeof(*request));

    request->number = ++jetstream.last_number;
    request->what = *what;
    request->what.subject = request->subject = must(strdup(what->subject));
    request->what.reply = request->reply =
        formatted("%s%" PRIu64, jetstream.inbox, request->number);
    request->what.data = request->data = copy_bytes(what->data, what->size);
    if (what->header != NULL)
        request->what.header_text = request->header_text = must(strdup(what->header_text));
    request->callback = callback;
    request->context = context;
    request->due = steady_s();
    request->deadline = request->due + PATIENCE_S;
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
    char *subject = formatted("$JS.API.%s.%s", verb, name);
    char *json = must(mw_json_from_object(&request, MW_JSON_COMPACT));

    jetstream_send(&(struct publication){.subject = subject, .data = json, .size = strlen(json)},
                   callback, context);
    free(json);
    free(subject);
}

void jetstream_look_up(const char *kind, const char *name, response_callback *callback,
                       void *context)
{
    char *subject = formatted("$JS.API.%s.INFO.%s", kind, name);

    (void)start(&(struct publication){.subject = subject, .data = ""}, callback, context);
    free(subject);
}

void jetstream_delete(const char *stream, int64_t place, response_callback *callback, void *context)
{
    jetstream_ask("STREAM.MSG.DELETE", stream,
                  MW_MAP({mw_text("seq"), mw_int(place)}, {mw_text("no_erase"), mw_bool(true)}),
                  callback, context);
}

/* JetStream gives it in base 64, which is also how our JSON spells bytes. */
msgpack_object jetstream_value(msgpack_object message, msgpack_zone *zone)
{
    const msgpack_object data = mw_member(message, "data");
    msgpack_object bytes, value;

    if (data.type != MSGPACK_OBJECT_STR)
        return mw_nil();

    char *json = formatted("{\"$bytes\":\"%.*s\"}", (int)data.via.str.size, data.via.str.ptr);
    bool decoded = mw_json_to_object(json, strlen(json), zone, &bytes, NULL) &&
                   bytes.type == MSGPACK_OBJECT_BIN &&
                   msgpack_unpack(bytes.via.bin.ptr, bytes.via.bin.size, NULL, zone, &value) ==
                       MSGPACK_UNPACK_SUCCESS;
    free(json);
    return decoded ? value : mw_nil();
}

/* The timers run on, so that a connection that keeps breaking cannot put off their deadlines. */
void jetstream_resend(void)
{
    for (struct request *each = jetstream.requests; each != NULL; each = each->hh.next)
        link_publish(&each->what);
}
