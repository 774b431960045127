/* methods.c: ask for pool.methods when a submit cannot wait for the bridge's own next look. It asks
 * as one of the listener's callers, so that the catalog has only what that allows. */
#include "services/jobs/jetstream/methods.h"

#include "base/alloc.h"
#include "services/common/catalog.h"
#include "worker/door.h"

struct question {
    struct mw_connection *connection;
    void (*done)(void *context, bool learned);
    void *context;
};

static void finish(struct question *question, bool learned)
{
    mw_connection_close(question->connection);
    question->done(question->context, learned);
    free(question);
}

static void on_answer(void *question, const struct message *answer, uint64_t shared UNUSED)
{
    if (answer->error.size == 0)
        catalog_update(answer->result);
    finish(question, answer->error.size == 0);
}

static void on_lost(void *question, const struct wire_error *error UNUSED)
{
    finish(question, false);
}

void methods_learn(bool afresh, void (*done)(void *context, bool learned), void *context)
{
    static const struct mw_connection_ops ops = {on_answer, on_lost};
    const struct message call = {.kind = MESSAGE_REQUEST, .method = span_of("pool.methods")};

    if (!afresh) {
        done(context, true);
        return;
    }

    struct question *question = xmalloc(sizeof(*question));
    *question = (struct question){mw_connection_open(&ops, question), done, context};
    if (question->connection == NULL ||
        mw_connection_send(question->connection, &(struct mw_sender){.composed = true}, &call) !=
            MW_OK)
        finish(question, false);
}
