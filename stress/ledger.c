/* ledger.c: match answers to requests, and see that each has exactly one, in time. */
#include "ledger.h"

#include <inttypes.h>

#include "base/alloc.h"
#include "base/text.h"
#include "figures.h"
#include "judge.h"
#include "lane.h"
#include "scenario.h"
#include "traffic.h"
#include "verdict.h"
#include "wire/answer.h"
#include "wire/message.h"
#include "wire/pack.h"
#include "wire/read.h"

/* For the way to the router and back, on a busy machine. */
#define TRAVEL SECOND

enum {
    PADDING_STARTS = 4093
};

static struct entry *entries;
static uint64_t last_serial;
static uint32_t open_count;
static char noise[PADDING_MAX + PADDING_STARTS];

void ledger_init(void)
{
    struct dice dice = {run.options.seed};

    entries = xcalloc(WITNESS_SLOTS, sizeof(*entries));
    for (size_t i = 0; i < sizeof(noise); i++)
        noise[i] = (char)dice_roll(&dice, 256);
}

static struct span padding_of(const struct entry *entry)
{
    return (struct span){noise + entry->serial % PADDING_STARTS, entry->order.padding};
}

struct span ledger_params(const struct entry *entry)
{
    static struct buf params;

    if (run.witness == NULL)
        return run.options.params.size > 0 ? run.options.params : span_of("\x90");
    buf_clear(&params);
    pack_array(&params, 4);
    pack_uint(&params, entry->order.argument);
    pack_uint(&params, entry->serial);
    pack_uint(&params, 0);
    pack_bin(&params, padding_of(entry));
    return buf_span(&params);
}

/* A run can come after the answer, so the runs are checked as late as can be. */
static void retire(struct entry *entry)
{
    if (entry->state != ENTRY_FREE && run.witness != NULL)
        judge_runs(entry);
    entry->state = ENTRY_FREE;
}

struct entry *ledger_open(struct lane *lane, const struct order *order, int64_t intended_ns)
{
    struct entry *entry;

    do
        entry = &entries[++last_serial % WITNESS_SLOTS];
    while (entry->state == ENTRY_OPEN);
    retire(entry);
    *entry = (struct entry){
        .lane = lane,
        .order = *order,
        .serial = last_serial,
        .sent_ns = run.now_ns,
        .intended_ns = intended_ns,
        .lost_ns = run.lost_ns,
        .state = ENTRY_OPEN,
    };
    if (run.witness != NULL) {
        struct witness_slot *slot = witness_slot(run.witness, last_serial);

        memset(slot->hops, 0, sizeof(slot->hops));
        atomic_store_explicit(&slot->serial, last_serial, memory_order_release);
    }
    TAILQ_INSERT_TAIL(&lane->open, entry, link);
    lane->open_count++;
    figures.sent++;
    judge_note_load(++open_count);
    return entry;
}

static void settle(struct entry *entry, enum entry_state state)
{
    judge_note_load(open_count--);
    entry->state = state;
    TAILQ_REMOVE(&entry->lane->open, entry, link);
    entry->lane->open_count--;
    traffic_wake(entry->lane);
    if (entry->order.method->nature != NATURE_ORDINARY && judge_has_run(entry))
        figures_add_fault(entry->order.method->name);
}

static int64_t bound_ns(const struct entry *entry)
{
    const struct order *order = &entry->order;
    const int64_t timeout_ns =
        order->method->nature == NATURE_HANGS ? FAULT_TIMEOUT : run.options.timeout_ns;

    /* A deadline counts from the arrival, and a new connection may wait long in the backlog. */
    if (order->deadline_ns > 0 && (entry->sent_ns >= entry->lane->heard_ns || run.witness == NULL))
        return order->deadline_ns + VERDICT_GRACE;
    return (order->method->idempotent ? RETRIES + 1 : 1) *
           (run.queue_timeout_ns + timeout_ns + VERDICT_GRACE);
}

/* The promise holds only while the router lives and the client reads. */
static int64_t waited_ns(const struct entry *entry)
{
    const int64_t outage_ns = run.outage_ns != NEVER ? run.outage_ns : 0;

    return run.now_ns - MAX(MAX(entry->sent_ns, entry->lane->reading_ns), outage_ns) -
           (run.lost_ns - entry->lost_ns);
}

static bool is_own_result(const struct entry *entry, struct span result)
{
    struct span padding;
    uint32_t count;
    uint64_t serial;

    return read_array(&result, &count) && count == 2 && read_uint(&result, &serial) &&
           serial == entry->serial && read_bin(&result, &padding) &&
           span_equal(padding, padding_of(entry));
}

static bool was_cut_off_by_us(const struct lane *lane)
{
    return run.witness == NULL || run.stop_ns != NEVER || lane->proven_ns <= run.outage_ns;
}

static void cut_off(struct entry *entry)
{
    const bool is_orderly_stop = run.stop_ns != NEVER && !run.stop_killed;

    if (!was_cut_off_by_us(entry->lane))
        verdict_add(VIOLATION_MISSING, entry, "its connection was closed for no reason");
    else if (is_orderly_stop && judge_has_run(entry))
        verdict_add(VIOLATION_MISSING, entry, "it ran, and the server stopped without answering");
    entry->lane->heard_ns = NEVER;
    figures.cut_off++;
    settle(entry, ENTRY_DROPPED);
}

static void accept_answer(struct entry *entry, const struct mw_answer *error, struct span result)
{
    /* Another's pool may be slow to read, and then the bound has not begun. */
    if (run.witness != NULL && run.outage_ns != NEVER &&
        waited_ns(entry) > bound_ns(entry) + TRAVEL)
        verdict_add(VIOLATION_LATE, entry, "answered after %s; the bound is %s",
                    text_duration(waited_ns(entry)).text, text_duration(bound_ns(entry)).text);
    if (run.witness != NULL && error != NULL)
        judge_failure(entry, error);
    else if (run.witness != NULL && entry->order.method->nature == NATURE_ORDINARY &&
             !is_own_result(entry, result))
        verdict_add(VIOLATION_WRONG, entry, "the result is not this request's");
    else if (run.witness != NULL)
        judge_success(entry);
    entry->lane->proven_ns = MAX(entry->lane->proven_ns, entry->sent_ns);
    entry->lane->heard_ns = MIN(entry->lane->heard_ns, run.now_ns);
    figures_add_answer(entry, error);
    settle(entry, ENTRY_ANSWERED);
}

void ledger_answer(struct lane *lane, uint32_t msgid, const struct mw_answer *error,
                   struct span result)
{
    struct entry *entry = &entries[msgid % WITNESS_SLOTS];

    if (entry->state == ENTRY_FREE || (uint32_t)entry->serial != msgid) {
        verdict_add(VIOLATION_WRONG, NULL, "an answer to %" PRIu32 ", which nobody awaits", msgid);
    } else if (entry->lane != lane) {
        verdict_add(VIOLATION_WRONG, entry, "its answer came on another connection");
    } else if (entry->state == ENTRY_ANSWERED) {
        verdict_add(VIOLATION_REPEATED, entry, "it was answered a second time");
    } else if (entry->state == ENTRY_OPEN) {
        entry->said_unstarted = error != NULL && !mw_answer_started(error);
        if (error != NULL && mw_answer_code(error) == MW_DISCONNECTED &&
            lane->transport == &transport_library) {
            figures.disconnected++;
            cut_off(entry);
        } else {
            accept_answer(entry, error, result);
        }
    }
}

void ledger_receive(struct lane *lane, struct span bytes)
{
    struct message message;
    const char *fault = message_parse(bytes, &message);

    if (fault == NULL && message.kind == MESSAGE_NOTIFICATION && run.witness == NULL)
        return; /* the user's method may subscribe */
    if (fault != NULL || message.kind != MESSAGE_ANSWER || message.msgid == NO_MSGID) {
        verdict_add(VIOLATION_WRONG, NULL, "a message that answers no request: %s",
                    fault != NULL ? fault : "it has no msgid, or is not an answer");
        return;
    }

    struct mw_answer *error =
        message.error.size > 0 ? answer_create(message.error, (struct span){0}) : NULL;
    ledger_answer(lane, (uint32_t)message.msgid, error, message.result);
    mw_answer_free(error);
}

void ledger_abandon(struct lane *lane)
{
    judge_note_abandoned(lane->open_count);
    figures.abandoned += lane->open_count;
    while (!TAILQ_EMPTY(&lane->open))
        settle(TAILQ_FIRST(&lane->open), ENTRY_DROPPED);
}

void ledger_cut_off(struct lane *lane)
{
    while (!TAILQ_EMPTY(&lane->open))
        cut_off(TAILQ_FIRST(&lane->open));
}

void ledger_sweep(struct lane *lane)
{
    struct entry *entry;

    while ((entry = TAILQ_FIRST(&lane->open)) != NULL && !lane->deaf &&
           waited_ns(entry) > bound_ns(entry) + 3 * TRAVEL +
                                  (run.outage_ns == NEVER ? run.options.timeout_ns : 0)) {
        verdict_add(VIOLATION_MISSING, entry, "no answer after %s; the bound is %s",
                    text_duration(waited_ns(entry)).text, text_duration(bound_ns(entry)).text);
        settle(entry, ENTRY_DROPPED);
    }
}

bool ledger_is_settled(void)
{
    return open_count == 0;
}

void ledger_close(void)
{
    for (size_t i = 0; i < WITNESS_SLOTS; i++)
        retire(&entries[i]);
    if (run.witness != NULL && run.witness->stray_serial != 0)
        verdict_add(VIOLATION_RAN_TWICE, NULL, "request %" PRIu64 " ran long after it had ended",
                    (uint64_t)run.witness->stray_serial);
}
