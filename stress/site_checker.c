/* site_checker.c: hold a site's replies against site_app.py's rule, and say what a status or a cut
 * connection stands for, so that checker.c can ask what explains it. */
#include "site_checker.h"

#include <inttypes.h>
#include <stdio.h>

#include "checker.h"
#include "run.h"
#include "sites.h"
#include "violations.h"
#include "wire/answer.h"

struct label {
    char text[sizeof("18446744073709551615:")];
    size_t size;
};

static struct label label_of(const struct request *request)
{
    struct label label;

    label.size = (size_t)snprintf(label.text, sizeof(label.text), "%" PRIu64 ":", request->serial);
    return label;
}

static uint64_t whole_size(const struct request *request)
{
    const struct request_spec *spec = &request->spec;

    return label_of(request).size + (uint64_t)spec->padding * spec->argument * spec->plan.items;
}

void site_checker_take_body(const struct request *request, struct site_reply *reply,
                            struct span piece)
{
    const struct label label = label_of(request);
    const struct span padding = requests_padding(request);

    if (reply->status != 200)
        return;
    reply->is_wrong |= reply->size + piece.size > whole_size(request);
    while (piece.size > 0 && !reply->is_wrong) {
        const struct span due =
            reply->size < label.size
                ? span_after((struct span){label.text, label.size}, reply->size)
                : span_after(padding, (reply->size - label.size) % padding.size);
        const size_t size = MIN(due.size, piece.size);

        reply->is_wrong = memcmp(due.data, piece.data, size) != 0;
        reply->size += size;
        piece = span_after(piece, size);
    }
}

/* Its site's gateway lost its router, or was killed, during the request's life. */
static bool has_met_outage(const struct request *request)
{
    return request->sent_ns <= site_of(request->conn)->outage_ns;
}

/* A worker with threads or a loop starts several requests before the first of them is recorded. */
static bool may_have_died_unrecorded(const struct request *request)
{
    const struct site *site = site_of(request->conn);

    return site != &sites[SITE_WSGI] && !checker_has_run(request) &&
           MAX(site->fault_ns, checker_last_signal_ns()) + run.options.timeout_ns + ROUND_TRIP >=
               request->sent_ns;
}

static bool is_own_fault(const struct request *request, enum mw_code code)
{
    const enum ending ending = request->spec.plan.ending;

    return checker_has_run(request) && ending == END_HANGS && code == MW_WEDGED &&
           run.now_ns - request->sent_ns >= run.options.timeout_ns;
}

static bool is_explained(const struct request *request, enum mw_code code)
{
    if (has_met_outage(request))
        return true;
    return code != MW_OVERLOADED &&
           (is_own_fault(request, code) || may_have_died_unrecorded(request));
}

static void fail(struct request *request, enum mw_code code, bool started, const char *what)
{
    struct mw_answer *error = answer_failure(code, started, "%s", what);

    if (witness_ending_is_fatal(request->spec.plan.ending))
        site_of(request->conn)->fault_ns = run.now_ns;
    request->said_unstarted = !started;
    if (!is_explained(request, code))
        checker_check_failure(request, error);
    requests_conclude(request, error);
    mw_answer_free(error);
}

static void succeed(struct request *request, const struct site_reply *reply)
{
    if (reply->is_wrong || reply->size != whole_size(request))
        violations_add(VIOLATION_WRONG, request, "its reply's body is not its own, or not whole");
    else
        checker_check_success(request);
    requests_conclude(request, NULL);
}

/* Retry-After invites a client to send the request again, which is safe only if it never ran. */
void site_checker_take_end(struct request *request, const struct site_reply *reply)
{
    if (reply->status == 200) {
        succeed(request, reply);
    } else if (reply->status == 502) {
        fail(request, MW_WORKER_LOST, true, "status 502");
    } else if (reply->status == 503) {
        fail(request, MW_OVERLOADED, !reply->has_retry_after, "status 503");
    } else if (reply->status == 504) {
        fail(request, MW_WEDGED, true, "status 504");
    } else {
        violations_add(VIOLATION_WRONG, request, "its reply has the status %u", reply->status);
        requests_drop(request);
    }
}

void site_checker_take_cut(struct request *request, const struct site_reply *reply,
                           int64_t opened_ns)
{
    const struct site *site = site_of(request->conn);
    const bool lost_gateway = opened_ns <= site->outage_ns, has_begun = reply->status == 200;

    /* A reply of over a piece travels as a stream too, whatever its application does. */
    if (reply->is_wrong) {
        succeed(request, reply);
    } else if (lost_gateway && (site->was_killed || has_begun || !checker_has_run(request))) {
        requests_drop(request);
    } else if (has_begun) {
        fail(request, request->spec.plan.ending == END_HANGS ? MW_WEDGED : MW_WORKER_LOST, true,
             "its reply was cut short");
    } else {
        violations_add(VIOLATION_MISSING, request, "its connection was closed with no reply");
        requests_drop(request);
    }
}

void site_checker_take_unread(struct request *request)
{
    request->said_unstarted = !has_met_outage(request);
    requests_drop(request);
}
