/* reload.c: reload two pools under load, again and again, with good settings and bad. No request
 * may fail for it but a stream that outlasts the timeout, none may meet old code after a reload,
 * and a bad edition must serve in neither pool. */
#include <signal.h>

#include "../mix.h"
#include "../scenario.h"
#include "../server.h"
#include "../stats.h"
#include "../violations.h"

#define RELOAD_GAP (60 * MILLISECOND)

enum {
    /* Of each so many editions, the last three are bad, each in its own way. */
    EDITION_CYCLE = 8,
    FIRST_BAD = 5,
    EDITIONS_KEPT = 4096,
    LONG_STREAM_GAP = 20000, /* requests */
};

static struct mw_client *control;
static int64_t due_ns; /* NEVER during a reload */
static uint32_t committed_edition;
static int64_t committed_ns;
static int64_t replaced_ns[EDITIONS_KEPT];

static bool is_bad(uint32_t edition)
{
    return edition % EDITION_CYCLE >= FIRST_BAD;
}

static void configure(json_t *server, json_t *pool)
{
    json_t *second = json_deep_copy(pool), *config = json_object_get(second, "config");

    json_object_set_new(pool, "serve",
                        json_pack("[sssss]", "stress.work", "stress.again", "stress.stream*",
                                  "stress.batch*", "fault.*"));
    json_object_set_new(second, "serve",
                        json_pack("[sssss]", "stress.defer*", "stress.nest", "stress.relay",
                                  "stress.pipe*", "stress.collect"));
    json_object_del(second, "methods");
    json_object_set_new(second, "workers", json_integer(2 + setup.edition % 2));
    json_object_set_new(json_object_get(server, "pools"), "second", second);
    if (setup.edition % EDITION_CYCLE == FIRST_BAD)
        json_object_set_new(config, "fail_to_load", json_true());
    else if (setup.edition % EDITION_CYCLE == FIRST_BAD + 1)
        json_object_set_new(config, "fail_to_open", json_true());
    else if (is_bad(setup.edition))
        json_object_set_new(second, "no_such_setting", json_true());
}

static void choose(struct request_spec *spec, const struct connection *conn UNUSED)
{
    const uint32_t kind = mix_below(100);

    if (mix_below(LONG_STREAM_GAP) == 0 && run_progress() < 0.5)
        mix_long_stream(spec);
    else if (kind == 0)
        mix_nested(spec);
    else if (kind == 1)
        mix_nested_stream(spec, 300);
    else if (kind < 5)
        mix_stream(spec);
    else if (kind < 15)
        mix_batch(spec);
    else
        mix_ordinary(spec);
}

static void on_reloaded(void *context UNUSED, const struct mw_answer *answer)
{
    const enum mw_code code = mw_answer_code(answer);

    if (!run.sending && violations_count() > 0)
        return; /* it was not waited for */
    if (code != (is_bad(setup.edition) ? MW_UNAVAILABLE : MW_OK))
        violations_add(VIOLATION_RELOAD, NULL, "a reload of %s settings was answered %s: %s",
                       is_bad(setup.edition) ? "bad" : "good", mw_code_name(code),
                       mw_answer_message(answer));
    if (code == MW_OK) {
        committed_ns = clock_now_ns();
        while (committed_edition < setup.edition)
            replaced_ns[committed_edition++ % EDITIONS_KEPT] = committed_ns;
    }
    stats_add_marked_fault(code == MW_OK ? "reload" : "rollback");
    due_ns = run_soon(RELOAD_GAP);
}

static void tick(void)
{
    if (run.now_ns < due_ns)
        return;
    due_ns = NEVER;
    setup_write_settings();
    if (rng_below(&run.event_rng, 4) == 0)
        server_signal(SIGHUP); /* so that the call finds a reload under way */
    if (control == NULL)
        control = run_open_client(&setup.endpoints[LISTENER_CONTROL], NULL);
    if (mw_client_start(control, "pool.reload", NULL, 0, NULL, on_reloaded, NULL, NULL) != MW_OK)
        run_abort(STATUS_USAGE, "cannot ask for a reload: %s", mw_client_error());
}

static void inspect(const struct request *request, const struct witness_worker *worker)
{
    const uint32_t edition = worker->edition;

    if (is_bad(edition))
        violations_add(VIOLATION_RELOAD, request, "it ran on edition %u, which was rolled back",
                       edition);
    else if (edition < committed_edition && request->sent_ns > committed_ns)
        violations_add(VIOLATION_RELOAD, request, "it ran on edition %u, after the reload to %u",
                       edition, committed_edition);
    else if (edition < committed_edition &&
             run.now_ns - replaced_ns[edition % EDITIONS_KEPT] - (run.lost_ns - request->lost_ns) >
                 run.options.timeout_ns + ROUND_TRIP)
        violations_add(VIOLATION_RELOAD, request,
                       "it ran on edition %u for more than a timeout after its reload", edition);
}

/* The client's own deadline answers a reload that hangs. */
static bool is_settled(void)
{
    return due_ns != NEVER || violations_count() > 0;
}

static void drive(void)
{
    run_default();
    mw_client_close(control);
}

const struct scenario scenario_reload = {
    .name = "reload",
    .summary = "good and bad reloads under load",
    .configure = configure,
    .choose = choose,
    .tick = tick,
    .inspect = inspect,
    .is_settled = is_settled,
    .drive = drive,
};
