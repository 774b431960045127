/* client.c: whoever makes calls, whatever carries them: its requests, its rights, its answers. */
#include "base/text.h"
#include "router/core/internal.h"

enum {
    SPELLING_EFFORT = 5, /* of a byte */
};

void client_init(struct client *client, struct core *core, const struct client_ops *ops,
                 const struct access *access, const char *origin)
{
    *client = (struct client){.core = core, .ops = ops, .access = access, .origin = origin};
    TAILQ_INIT(&client->requests);
    TAILQ_INIT(&client->flows);
    TAILQ_INIT(&client->subscribers);
}

void client_answer(struct client *client, const struct reply_to *to, const struct wire_error *error,
                   struct span result)
{
    client->core->answered++;
    if (!client->gone && !to->notification)
        client->ops->answer(client, to, error, result);
}

struct plain_outcome client_spell_plainly(struct core *core, struct buf *out, struct span value,
                                          unsigned enclosing)
{
    const struct plain_outcome outcome =
        plain_spell(out, value, enclosing, core->settings.max_message);

    core->effort += outcome.work * SPELLING_EFFORT;
    return outcome;
}

/* Callers behind a ZeroMQ proxy are one client, and only their envelopes tell their msgids apart.
 */
static unsigned hash_call(int64_t msgid, struct span envelope)
{
    unsigned of_msgid, of_envelope;

    HASH_VALUE(&msgid, sizeof(msgid), of_msgid);
    HASH_VALUE(envelope.data, envelope.size, of_envelope);
    return of_msgid ^ of_envelope;
}

static void index_request(struct client *client, struct request *request)
{
    unsigned hash = hash_call(request->to.msgid, request->to.envelope);

    HASH_ADD_BYHASHVALUE(msgid_hh, client->by_msgid, to.msgid, sizeof(request->to.msgid), hash,
                         request);
}

void client_add_request(struct client *client, struct request *request)
{
    /* Notifications go first, so that a hang-up finds the calls to cancel at the tail. */
    if (request->to.notification)
        TAILQ_INSERT_HEAD(&client->requests, request, client_entry);
    else
        TAILQ_INSERT_TAIL(&client->requests, request, client_entry);
    if (client->cancels && !request->to.notification)
        index_request(client, request);
    client->request_count++;
}

void client_remove_request(struct client *client, struct request *request)
{
    TAILQ_REMOVE(&client->requests, request, client_entry);
    if (client->by_msgid != NULL && !request->to.notification)
        HASH_DELETE(msgid_hh, client->by_msgid, request);
    if (--client->request_count == 0)
        client->ops->settled(client);
}

bool client_cancel(struct client *client, int64_t msgid, struct span envelope)
{
    unsigned hash = hash_call(msgid, envelope);
    struct request *request;

    /* Most clients never cancel, and are spared the table. */
    if (!client->cancels) {
        client->cancels = true;
        TAILQ_FOREACH (request, &client->requests, client_entry)
            if (!request->to.notification)
                index_request(client, request);
    }
    HASH_FIND_BYHASHVALUE(msgid_hh, client->by_msgid, &msgid, sizeof(msgid), hash, request);
    if (request == NULL || !span_equal(request->to.envelope, envelope))
        return false;
    request_fail(request, MW_CANCELLED, "the caller cancelled this request");
    return true;
}

void client_close(struct client *client)
{
    struct request *request;

    client->gone = true;
    events_unsubscribe_all(client);
    while ((request = TAILQ_LAST(&client->requests, request_list)) != NULL &&
           !request->to.notification)
        request_fail(request, MW_CANCELLED, "the caller hung up");
    client_set_unsent(client, 0);
}

void client_set_unsent(struct client *client, size_t bytes)
{
    bool congested = bytes > client->ops->congested_bytes;

    client->unsent_bytes = bytes;
    if (congested != client->congested) {
        client->congested = congested;
        queue_pause_client(client, congested);
    }
}

bool client_may_call(const struct client *client, struct span method, bool admin)
{
    const struct span allow = client->access->allow;
    char name[METHOD_NAME_MAX + 1];

    if (client->access->everything)
        return true;
    if (allow.size == 0)
        return !admin;
    text_copy(name, sizeof(name), method);
    for (const char *glob = allow.data; glob < allow.data + allow.size; glob += strlen(glob) + 1) {
        /* A broad glob such as "*" must not hand out the power to stop the server. */
        if (text_glob(glob, name) && (!admin || strncmp(glob, "pool.", strlen("pool.")) == 0))
            return true;
    }
    return false;
}
