/* map.c: `mwpool map` makes one call for each line of input, and prints the answers in order.
 * Calls stand in a ring from when they start until they are printed, which bounds the memory. */
#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/units.h"
#include "cli/lines.h"
#include "cli/params.h"
#include "cli/progress.h"
#include "cli/view.h"
#include "wire/pack.h"

enum {
    JOBS_MAX = 10000,
    JOBS_WITHOUT_STATUS = 4,
    LOOKAHEAD = 1024, /* answers that may wait behind a slow call while others go on */
    HELD_BYTES_MAX = 64 * MIB,
};

struct item {
    struct map *map;
    struct mw_answer *answer; /* NULL while it runs */
    size_t held_bytes;        /* of its params, and then of its answer */
    uint64_t input_end;
};

struct map {
    struct remote remote;
    const char *method;
    enum argument_style style;
    struct lines input;
    struct progress progress;
    struct item *ring;
    size_t capacity;
    uint64_t started; /* progress.done counts those printed */
    uint32_t running;
    uint32_t jobs;
    size_t held_bytes;
    enum exit_status ending; /* why no more calls start, if not STATUS_DONE */
};

static struct mw_answer *ask_quickly(const struct remote *remote, const char *method)
{
    const uint32_t timeout_ms = (uint32_t)(MIN(remote->timeout_ns, ROUTER_TIMEOUT) / MILLISECOND);
    const struct mw_client_call_options options = {sizeof(options), timeout_ms};

    return mw_client_call(remote->client, method, NULL, 0, &options);
}

static uint64_t batch_of(const struct map *map, const struct mw_answer *methods)
{
    struct span method = item_named(answer_result_span(methods), span_of(map->method));

    return CLAMP(member_uint(method, "batch"), 1, (uint64_t)JOBS_MAX);
}

/* How many calls keep all the workers of the method's pool busy; 0 if the server will not say. */
static uint64_t count_workers(const struct map *map, const struct mw_answer *methods)
{
    struct mw_answer *status = ask_quickly(&map->remote, "pool.status");
    struct span method = item_named(answer_result_span(methods), span_of(map->method));
    struct span pool =
        item_named(member_value(answer_result_span(status), "pools"), member_text(method, "pool"));
    uint64_t workers = member_uint(pool, "max_workers");

    /* A built-in or unknown method has no pool, and gets its answers all the same. */
    if (workers == 0 && mw_answer_code(methods) == MW_OK && mw_answer_code(status) == MW_OK)
        workers = 1;
    mw_answer_free(status);
    return MIN(MIN(workers, (uint64_t)JOBS_MAX) * batch_of(map, methods), (uint64_t)JOBS_MAX);
}

static enum exit_status choose_jobs(struct map *map, const struct invocation *invocation)
{
    const char *given = cli_value(invocation, "jobs");
    const char *text = given != NULL ? given : "100%";
    const size_t length = strcspn(text, "%");
    const bool percent = strcmp(text + length, "%") == 0;
    char *number = xmemdup(text, percent ? length : strlen(text));
    bool valid = units_parse_count(number, &map->jobs) == NULL;

    free(number);
    if (!valid || map->jobs == 0 || map->jobs > JOBS_MAX)
        return cli_misuse(invocation, "--jobs %s: expected 1 to %d, or a percentage such as 50%%",
                          text, JOBS_MAX);

    /* Asked in any case, so that with no server the command fails before it reads. */
    struct mw_answer *methods = ask_quickly(&map->remote, "pool.methods");
    enum exit_status status =
        remote_is_unreachable(methods) ? remote_check(&map->remote, methods) : STATUS_DONE;
    uint64_t workers = status == STATUS_DONE && percent ? count_workers(map, methods) : 0;
    uint64_t guess = MIN(JOBS_WITHOUT_STATUS * batch_of(map, methods), (uint64_t)JOBS_MAX);

    mw_answer_free(methods);
    if (status != STATUS_DONE || !percent)
        return status;
    if (workers == 0 && given != NULL)
        return cli_fail(STATUS_FAILED,
                        "--jobs %s needs pool.status, which %s did not give; "
                        "give a number",
                        given, map->remote.endpoint);
    map->jobs = workers == 0 ? (uint32_t)guess
                             : (uint32_t)CLAMP(workers * map->jobs / 100, 1, (uint64_t)JOBS_MAX);
    return STATUS_DONE;
}

static void hold(struct item *item, size_t bytes)
{
    item->map->held_bytes = item->map->held_bytes - item->held_bytes + bytes;
    item->held_bytes = bytes;
}

static void settle(struct item *item, struct mw_answer *answer)
{
    hold(item, answer_result_span(answer).size + answer_error_span(answer).size);
    item->answer = answer;
    item->map->running--;
}

static void on_answer(void *context, const struct mw_answer *answer)
{
    settle(context, mw_answer_copy(answer));
}

static void start_call(struct map *map, struct item *item, struct span line)
{
    struct mw_json_error error = {"out of memory"};
    struct buf params = {0};

    pack_array(&params, 1);
    if (argument_pack_text(&params, map->style, line, &error) && !params.failed) {
        enum mw_code code = mw_client_start(map->remote.client, map->method, params.data,
                                            params.size, NULL, on_answer, item, NULL);
        if (code == MW_OK)
            hold(item, params.size);
        else
            settle(item, answer_failure(code, false, "%s", mw_client_error()));
    } else {
        settle(item, answer_failure(MW_BAD_REQUEST, false, "cannot convert the line's JSON: %s",
                                    error.message));
    }
    buf_release(&params);
}

static bool has_room(const struct map *map)
{
    return map->ending == STATUS_DONE && map->running < map->jobs &&
           map->started - map->progress.done < map->capacity && map->held_bytes < HELD_BYTES_MAX;
}

/* Returns whether it stopped for want of a line. */
static bool start_calls(struct map *map)
{
    while (has_room(map)) {
        struct span line;
        enum line_result result = lines_take(&map->input, &line);

        if (result == LINE_NONE)
            return true;

        struct item *item = &map->ring[map->started++ % map->capacity];
        *item = (struct item){.map = map, .input_end = lines_offset(&map->input)};
        map->running++;
        if (result == LINE_TAKEN)
            start_call(map, item, line);
        else
            settle(item, answer_failure(MW_TOO_LARGE, false, "the line is longer than %s",
                                        text_size(LINES_LENGTH_MAX).text));
    }
    return false;
}

static struct item *next_to_print(const struct map *map)
{
    struct item *item = &map->ring[map->progress.done % map->capacity];

    return item->answer != NULL ? item : NULL;
}

static enum exit_status print_answers(struct map *map)
{
    struct buf out = {0};

    for (struct item *item = next_to_print(map); item != NULL; item = next_to_print(map)) {
        map->progress.failed += !view_answer(&out, item->answer);
        if (remote_is_unreachable(item->answer) && map->ending == STATUS_DONE) {
            progress_hide(&map->progress);
            map->ending =
                cli_fail(STATUS_NO_SERVER, "no server: %s", mw_answer_message(item->answer));
        }
        map->progress.done++;
        map->progress.bytes_done = item->input_end;
        hold(item, 0);
        mw_answer_free(item->answer);
        item->answer = NULL;
    }
    if (out.size > 0 && map->progress.visible && isatty(STDOUT_FILENO))
        progress_hide(&map->progress);
    return view_print(&out);
}

static enum exit_status wait_and_step(struct map *map, bool wants_input)
{
    struct mw_client *client = map->remote.client;
    struct pollfd watched[] = {
        {.fd = mw_client_fd(client), .events = mw_client_events(client)},
        {.fd = wants_input ? STDIN_FILENO : -1, .events = POLLIN},
    };
    int client_ms = mw_client_timeout(client);
    int wait_ms = next_to_print(map) != NULL ? 0 : clock_poll_ms(map->progress.due_ns);

    if (poll(watched, COUNT_OF(watched), client_ms >= 0 ? MIN(client_ms, wait_ms) : wait_ms) < 0 &&
        errno != EINTR)
        return cli_fail(STATUS_FAILED, "cannot wait: %s", strerror(errno));

    const char *problem = watched[1].revents != 0 ? lines_fill(&map->input, STDIN_FILENO) : NULL;
    if (problem != NULL)
        map->ending = cli_fail(STATUS_FAILED, "cannot read the input: %s", problem);
    mw_client_step(client);
    return STATUS_DONE;
}

static enum exit_status run_calls(struct map *map)
{
    enum exit_status status = STATUS_DONE;

    map->capacity = map->jobs + LOOKAHEAD;
    map->ring = xcalloc(map->capacity, sizeof(*map->ring));
    progress_start(&map->progress, STDIN_FILENO);
    while (status == STATUS_DONE) {
        bool needs_input = start_calls(map);
        bool no_more = map->ending != STATUS_DONE || (needs_input && map->input.ended);

        if (no_more && map->progress.done == map->started)
            break;
        status = wait_and_step(map, needs_input && !no_more);
        if (status == STATUS_DONE)
            status = print_answers(map);
        progress_update(&map->progress);
    }
    progress_finish(&map->progress);
    if (status != STATUS_DONE || map->ending != STATUS_DONE)
        return MAX(status, map->ending);
    return map->progress.failed > 0 ? STATUS_FAILED : STATUS_DONE;
}

static enum exit_status run_map(const struct invocation *invocation)
{
    struct map map = {.method = invocation->operands[0]};
    enum exit_status status = remote_open(&map.remote, invocation, HANDLER_TIMEOUT);

    if (status == STATUS_DONE)
        status = choose_jobs(&map, invocation);
    if (status == STATUS_DONE)
        status = params_choose_style(invocation, &map.remote, map.method,
                                     MAX(map.remote.timeout_ns, ROUTER_TIMEOUT), &map.style);
    if (status == STATUS_DONE)
        status = run_calls(&map);
    remote_close(&map.remote); /* first: it settles the calls that still run */
    for (size_t i = 0; i < map.capacity; i++)
        mw_answer_free(map.ring[i].answer);
    free(map.ring);
    lines_release(&map.input);
    return status;
}

const struct command command_map = {
    .name = "map",
    .operands = "METHOD",
    .summary = "call a method once for each line of standard input",
    .details = "A line is the call's one argument: JSON if it parses, else a string. A command "
               "gets it as\n"
               "it is. Prints one line for each, in order: {\"result\": ...} or {\"error\": ...}. "
               "A failure\n"
               "does not stop the rest, but makes the exit status 1. --timeout is for each call.",
    .min_operands = 1,
    .max_operands = 1,
    .options =
        (const struct cli_option[]){
            {"jobs", "N|PERCENT%", "calls at a time (default: 100% of the pool's workers)", 'j'},
            PARAMS_OPTION,
            {0}},
    .shared_options = cli_client_options,
    .run = run_map,
};
