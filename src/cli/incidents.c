/* incidents.c: `mwpool incidents` lists what has gone wrong, or reports on one incident. */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "cli/remote.h"
#include "cli/view.h"
#include "supervisor/evidence/store.h"
#include "wire/pack.h"
#include "wire/web.h"

static struct phrase member_milliseconds(struct span map, const char *key)
{
    uint64_t count = MIN(member_uint(map, key), (uint64_t)(NEVER / MILLISECOND));

    return count == 0 ? (struct phrase){""} : text_duration((int64_t)count * MILLISECOND);
}

static struct span http_of(struct span incident)
{
    return web_request_name(member_text(incident, "method"), member_value(incident, "meta"));
}

static void view_list(struct buf *out, struct span result)
{
    struct table table = {(const char *const[]){"ID", "KIND", "DIAGNOSIS", "POOL", ">PID", "METHOD",
                                                ">AFTER", "WHERE", NULL}};
    struct span incident;

    if (items_of(result).size == 0)
        buf_printf(out, "No incidents.\n");
    for (struct span rest = items_of(result); read_value(&rest, &incident);) {
        struct span place = member_text(incident, "place");

        table_text(&table, member_text(incident, "id"));
        table_text(&table, member_text(incident, "kind"));
        table_text(&table, member_text(incident, "diagnosis"));
        table_text(&table, member_text(incident, "pool"));
        table_printf(&table, "%" PRIu64, member_uint(incident, "pid"));
        table_work(&table, incident, http_of(incident));
        table_text(&table, span_of(member_milliseconds(incident, "duration_ms").text));
        table_text(&table, place.size > 0 ? place : member_text(incident, "account"));
    }
    table_finish(&table, out, 0);
}

static void add_text(struct buf *out, const char *before, struct span text)
{
    if (text.size == 0)
        return;
    buf_printf(out, "%s", before);
    text_escape(out, text);
}

static void start_line(struct buf *out, const char *heading)
{
    buf_printf(out, "\n  %-11s", heading);
}

static void add_line(struct buf *out, const char *heading, struct span text)
{
    if (text.size == 0)
        return;
    start_line(out, heading);
    text_escape(out, text);
}

static void add_diagnosis(struct buf *out, struct span incident)
{
    struct span proc = member_value(incident, "proc");
    struct span syscall = member_value(proc, "syscall");
    uint64_t sampled_ms = member_uint(proc, "sampled_ms");
    uint64_t private_bytes = member_uint(proc, "private_bytes");
    uint64_t number;

    if (member_text(incident, "diagnosis").size == 0)
        return;
    add_line(out, "Diagnosis", member_text(incident, "diagnosis"));
    add_text(out, ", state ", member_text(proc, "state"));
    add_text(out, ", in ", member_text(proc, "wchan"));
    if (read_uint(&syscall, &number))
        buf_printf(out, ", system call %" PRIu64, number);
    if (sampled_ms > 0)
        buf_printf(out, ", %" PRIu64 "%% CPU over %" PRIu64 "ms", member_uint(proc, "cpu_percent"),
                   sampled_ms);
    if (private_bytes > 0)
        buf_printf(out, ", %s of private memory", text_size(private_bytes).text);
    if (member_is_true(proc, "starved"))
        buf_printf(out, ", starved of CPU");
    if (member_uint(proc, "tracer") != 0)
        buf_printf(out, ", traced by %" PRIu64, member_uint(proc, "tracer"));
}

static void add_request(struct buf *out, struct span incident)
{
    struct span meta = member_value(incident, "meta");
    struct span members = meta;
    uint32_t count;

    add_line(out, "Method", member_text(incident, "method"));
    add_line(out, "Label", member_text(incident, "label"));
    add_line(out, "Request", member_text(incident, "request"));
    if (read_map(&members, &count) && count > 0) {
        start_line(out, "Meta");
        view_json(out, meta);
    }
    add_line(out, "After", span_of(member_milliseconds(incident, "duration_ms").text));
    add_line(out, "Limit", span_of(member_milliseconds(incident, "limit_ms").text));
}

static void view_report(struct buf *out, struct span result)
{
    struct span rest = items_of(result);
    struct span incident;

    if (!read_value(&rest, &incident))
        return;
    add_text(out, "Incident ", member_text(incident, "id"));
    add_text(out, ": ", member_text(incident, "role"));
    buf_printf(out, " %" PRIu64, member_uint(incident, "pid"));
    add_text(out, " ", member_text(incident, "account"));
    add_text(out, ", in ", http_of(incident));
    buf_printf(out, "\n");
    add_line(out, "Time", member_text(incident, "time"));
    add_line(out, "Kind", member_text(incident, "kind"));
    add_diagnosis(out, incident);
    add_line(out, "Where", member_text(incident, "place"));
    add_request(out, incident);
    add_line(out, "Pool", member_text(incident, "pool"));
    if (member_text(incident, "pool").size > 0)
        buf_printf(out, ", generation %" PRIu64, member_uint(incident, "generation"));
    add_line(out, "Version", member_text(incident, "version"));
    add_text(out, " on ", member_text(incident, "platform"));
    buf_printf(out, "\n\n");
    if (member_text(incident, "detail").size > 0) {
        view_block(out, member_text(incident, "detail"));
        buf_printf(out, "\n");
    }
    view_page(out, member_text(incident, "stack"));
}

static void say_skipped(const char *path, const char *why)
{
    cli_fail(STATUS_DONE, "skipped the incident %s: %s", path, why);
}

static struct mw_answer *answer_with(const struct store *store)
{
    struct buf result = {0};
    size_t count = 0;

    for (const struct stored *each = store_oldest(store); each; each = TAILQ_NEXT(each, entry))
        count++;
    pack_array(&result, count);
    for (const struct stored *each = store_oldest(store); each; each = TAILQ_NEXT(each, entry))
        buf_append(&result, each->record, each->size);

    struct mw_answer *answer = result.failed ? answer_failure(MW_OVERLOADED, false, "out of memory")
                                             : answer_create((struct span){0}, buf_span(&result));
    buf_release(&result);
    return answer;
}

/* What the server would have answered. `id` is NULL for all. */
static struct mw_answer *read_files(const char *state_dir, const char *id)
{
    char *folder = xasprintf("%s/" STORE_FOLDER, state_dir);
    struct store *store = store_read(folder, id, say_skipped);
    struct mw_answer *answer = NULL;

    if (store == NULL)
        answer =
            answer_failure(MW_UNAVAILABLE, false, "no server answers, and %s cannot be read: %s",
                           folder, strerror(errno));
    else if (id != NULL && store_oldest(store) == NULL)
        answer =
            answer_failure(MW_NOT_FOUND, false, "there is no incident \"%s\" in %s", id, folder);
    else
        answer = answer_with(store);
    store_close(&store);
    free(folder);
    return answer;
}

static struct mw_answer *fetch(const struct remote *remote, const char *id)
{
    struct buf params = {0};

    pack_array(&params, id != NULL ? 1 : 0);
    if (id != NULL)
        pack_text(&params, id);

    struct mw_answer *answer =
        mw_client_call(remote->client, "pool.incidents", params.data, params.size, NULL);
    char *state_dir = remote_is_unreachable(answer) ? remote_state_dir(remote) : NULL;
    if (state_dir != NULL) {
        mw_answer_free(answer);
        answer = read_files(state_dir, id);
    }
    free(state_dir);
    buf_release(&params);
    return answer;
}

static enum exit_status incidents(const struct invocation *invocation)
{
    const char *id = invocation->operand_count > 0 ? invocation->operands[0] : NULL;
    struct remote remote;

    if (id != NULL && id[0] == '\0')
        return cli_misuse(invocation, "the incident's id is empty");

    enum exit_status status = remote_open(&remote, invocation, ROUTER_TIMEOUT);
    if (status == STATUS_DONE) {
        struct mw_answer *answer = fetch(&remote, id);

        status = remote_check(&remote, answer);
        if (status == STATUS_DONE)
            status = remote_print_result(&remote, answer_result_span(answer),
                                         id != NULL ? view_report : view_list);
        mw_answer_free(answer);
    }
    remote_close(&remote);
    return status;
}

const struct command command_incidents = {
    .name = "incidents",
    .operands = "[ID]",
    .summary = "list wedges, crashes and failed boots, or report on one",
    .details = "The newest comes last. An id starts with the date and time, in UTC. While the\n"
               "server is stopped, they are read from its state folder.",
    .max_operands = 1,
    .shared_options = cli_client_options,
    .reads_state_dir = true,
    .run = incidents,
    .effect = EFFECT_LOOKS,
};
