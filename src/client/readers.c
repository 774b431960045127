/* readers.c: the streams that a client reads. Runs in libmwpool, under the client's lock. Owns
 * their items, and their calls once those have ended. */
#include "client/readers.h"

/* What a server that keeps to the window never passes, even with two of the largest items. */
static size_t held_size_max(const struct readers *all)
{
    return 2 * all->calls->connection->settings->max_message + 8 * ACK_WINDOW_BYTES;
}

void readers_init(struct readers *all, struct calls *calls)
{
    *all = (struct readers){.calls = calls};
    TAILQ_INIT(&all->due);
    TAILQ_INIT(&all->resting);
}

static struct reader_list *list_of(const struct reader *reader)
{
    return reader->is_due ? &reader->all->due : &reader->all->resting;
}

/* Puts it last in the list that it now belongs in. */
static void requeue(struct reader *reader)
{
    TAILQ_REMOVE(list_of(reader), reader, link);
    reader->is_due = reader->callback != NULL && !reader->paused && readers_can_take(reader);
    TAILQ_INSERT_TAIL(list_of(reader), reader, link);
}

static void on_end(void *reader, UNUSED const struct mw_answer *answer)
{
    requeue(reader);
}

struct reader *readers_add(struct readers *all, struct call *call, mw_answer_callback *callback,
                           void *context)
{
    struct reader *reader = malloc(sizeof *reader);

    if (reader == NULL) {
        calls_abandon(all->calls, call, NULL);
        (void)calls_finish(all->calls, call);
        return NULL;
    }
    *reader = (struct reader){.all = all, .call = call, .callback = callback, .context = context};
    TAILQ_INSERT_TAIL(&all->resting, reader, link);
    call->callback = on_end;
    call->context = reader;
    return reader;
}

struct reader *readers_find(struct readers *all, uint32_t id)
{
    struct call *call = calls_find(all->calls, id);

    return call != NULL && call->kind == CALL_STREAM ? call->context : NULL;
}

/* Frees one whose call has ended, and returns its answer. */
static struct mw_answer *finish(struct reader *reader)
{
    struct mw_answer *answer = calls_finish(reader->all->calls, reader->call);

    TAILQ_REMOVE(list_of(reader), reader, link);
    reader->all->held_count -= reader->count;
    buf_release(&reader->items);
    free(reader);
    return answer;
}

void readers_remove(struct reader *reader)
{
    calls_abandon(reader->all->calls, reader->call, NULL);
    mw_answer_free(finish(reader));
}

static void hold(struct reader *reader, struct span item)
{
    struct readers *all = reader->all;

    if (reader->items.size > held_size_max(all) || !buf_push(&reader->items, item)) {
        calls_abandon(all->calls, reader->call,
                      answer_failure(MW_OVERLOADED, true,
                                     "this client has no room for the stream's next item"));
        return;
    }
    all->held_count++;
    if (reader->count++ > 0)
        return;
    calls_hold_stream(all->calls, reader->call);
    requeue(reader);
}

bool readers_receive(struct readers *all, const struct message *notification)
{
    int64_t msgid;
    struct span item;

    if (!message_read_item(notification, &msgid, &item))
        return false;

    struct reader *reader = msgid != NO_MSGID ? readers_find(all, (uint32_t)msgid) : NULL;
    if (reader != NULL && call_is_out(reader->call))
        hold(reader, item);
    return true;
}

void readers_pause(struct reader *reader, bool paused)
{
    reader->paused = paused;
    requeue(reader);
}

struct mw_answer *readers_take(struct reader *reader, int64_t now_ns)
{
    struct calls *calls = reader->all->calls;

    if (reader->count == 0)
        return finish(reader);

    const struct span first = buf_first(&reader->items);
    struct mw_answer *item = answer_create_item(first);
    if (!mw_answer_is_item(item)) {
        readers_remove(reader); /* for want of memory it is an error, and so the last word */
        return item;
    }
    buf_consume(&reader->items, buf_entry_size(first));
    reader->all->held_count--;
    if (ack_pace_take(&reader->pace, first.size, now_ns))
        calls_ack_stream(calls, reader->call, reader->pace.taken);
    if (--reader->count == 0) {
        transport_trim(&reader->items);
        calls_await_item(calls, reader->call, now_ns);
    }
    requeue(reader);
    return item;
}

void readers_shut_down(struct readers *all)
{
    struct reader *next;

    for (struct reader *reader = TAILQ_FIRST(&all->resting); reader != NULL; reader = next) {
        next = TAILQ_NEXT(reader, link);
        if (reader->callback != NULL)
            readers_pause(reader, false);
        else
            readers_remove(reader);
    }
}
