/* run.c: `mwpool run` reads Kingpin's flags and hands them to src/plan. */
#include <errno.h>

#include "base/paths.h"
#include "base/units.h"
#include "cli/remote.h"
#include "config/config.h"
#include "plan/console.h"
#include "plan/plan.h"

enum {
    HOSTED_WORKERS = 32
};

static const struct cli_option run_options[] = {
    {"script", "FILE", "the plan: a .json, .yaml or .yml file or URL", 's'},
    {"json", "FILE", "the same", 'j'},
    {"dry", NULL, "make only the dry pass", 'd'},
    {"build-only", NULL, "only load the plan"},
    {"orgchart", "FILE", "with --build-only, write the tree here as JSON"},
    {"actor", "NAME", "run one actor in place of a plan", 'a'},
    {"option", "KEY=VALUE", "one of that actor's options (repeatable)", 'o'},
    {"param", "KEY=VALUE", "one of its keys, such as timeout (repeatable)", 'p'},
    {"explain", NULL, "describe that actor", 'E'},
    {"level", "LEVEL", "log from debug, info (the default), warning or error up", 'l'},
    {"debug", NULL, "the same as --level debug", 'D'},
    {"color", NULL, "log in colour, to standard output", 'c'},
    {"connect", "ENDPOINT", "the server for pool.Call (default: as for `call`)"},
    {"state-dir", "DIR", "or the state folder that holds its control socket"},
    {"key", "FILE", "for CURVE: this client's secret key"},
    {"server-key", "FILE", "for CURVE: the server's public key"},
    {"interpreter", "PROGRAM", "the Python that has Kingpin, for hosted actors"},
    {"workers", "N", "how many hosted actors may run at once (default: 32)"},
    {0},
};

static enum exit_status read_pairs(const struct invocation *invocation, const char *flag,
                                   json_t *map)
{
    for (size_t i = 0; i < invocation->option_count; i++) {
        const char *pair = invocation->options[i].value;
        const char *equals = strchr(pair, '=');

        if (strcmp(invocation->options[i].name, flag) != 0)
            continue;
        if (equals == NULL ||
            json_object_setn_new(map, pair, (size_t)(equals - pair), json_string(equals + 1)) != 0)
            return cli_misuse(invocation, "--%s takes KEY=VALUE in UTF-8", flag);
    }
    return STATUS_DONE;
}

static enum exit_status read_actor(const struct invocation *invocation, json_t *definition)
{
    json_t *options = json_object();

    json_object_set_new(definition, "options", options);
    if (read_pairs(invocation, "option", options) != STATUS_DONE ||
        read_pairs(invocation, "param", definition) != STATUS_DONE)
        return STATUS_USAGE;
    if (json_object_set_new(definition, "actor", json_string(cli_value(invocation, "actor"))) != 0)
        return cli_misuse(invocation, "the actor's name is not UTF-8");
    return STATUS_DONE;
}

static enum plan_mode mode_of(const struct invocation *invocation)
{
    if (cli_has(invocation, "explain"))
        return PLAN_EXPLAIN;
    if (cli_has(invocation, "build-only"))
        return PLAN_BUILD;
    return cli_has(invocation, "dry") ? PLAN_DRY : PLAN_RUN;
}

static size_t count_plans(const struct invocation *invocation)
{
    size_t count = 0;

    for (size_t i = 0; i < invocation->option_count; i++) {
        const char *name = invocation->options[i].name;

        count +=
            strcmp(name, "script") == 0 || strcmp(name, "json") == 0 || strcmp(name, "actor") == 0;
    }
    return count;
}

static enum exit_status read_settings(const struct invocation *invocation,
                                      struct plan_settings *settings)
{
    const char *level = cli_has(invocation, "debug") ? "debug" : cli_value(invocation, "level");
    const char *workers = cli_value(invocation, "workers");
    const bool has_actor = cli_has(invocation, "actor");

    *settings = (struct plan_settings){
        .mode = mode_of(invocation),
        .script = cli_value(invocation, cli_has(invocation, "script") ? "script" : "json"),
        .orgchart = cli_value(invocation, "orgchart"),
        .interpreter = cli_value(invocation, "interpreter"),
        .hosted_workers = HOSTED_WORKERS,
        .level = LEVEL_INFO,
        .color = cli_has(invocation, "color"),
    };
    if (count_plans(invocation) != 1)
        return cli_fail(STATUS_FAILED, "run needs either one --script FILE or one --actor NAME");
    if (!has_actor && (settings->mode == PLAN_EXPLAIN || cli_has(invocation, "option") ||
                       cli_has(invocation, "param")))
        return cli_misuse(invocation, "--explain, --option and --param go with --actor");
    if (settings->orgchart != NULL && settings->mode != PLAN_BUILD)
        return cli_misuse(invocation, "--orgchart goes with --build-only");
    if (level != NULL && !console_parse_level(level, &settings->level))
        return cli_misuse(invocation, "--level is debug, info, warning or error, not \"%s\"",
                          level);
    if (workers != NULL &&
        (units_parse_count(workers, &settings->hosted_workers) != NULL ||
         settings->hosted_workers == 0 || settings->hosted_workers > CONFIG_WORKERS_MAX))
        return cli_misuse(invocation, "--workers is a number from 1 to %d", CONFIG_WORKERS_MAX);
    return STATUS_DONE;
}

static enum exit_status run(const struct invocation *invocation)
{
    struct plan_settings settings;
    struct remote remote = {0};
    json_t *definition = NULL;
    enum exit_status status = read_settings(invocation, &settings);

    if (status == STATUS_DONE && settings.script == NULL) {
        settings.actor = definition = json_object();
        status = read_actor(invocation, definition);
    }
    if (status == STATUS_DONE && !paths_init())
        status = cli_fail(STATUS_USAGE, "cannot find this program in /proc: %s", strerror(errno));
    if (status == STATUS_DONE)
        status = remote_open(&remote, invocation, HANDLER_TIMEOUT);
    if (status == STATUS_DONE) {
        settings.server = remote.client;
        status = (enum exit_status)plan_execute(&settings);
    }
    remote_close(&remote);
    json_decref(definition);
    return status;
}

const struct command command_run = {
    .name = "run",
    .summary = "run a plan: a Kingpin script",
    .details = "Makes a dry pass and, if that succeeds, the real one. It needs no server, except\n"
               "for pool.Call. Exit status: 0 done; 1 no plan named, or --build-only failed;\n"
               "2 the plan failed or did not load; 130 Ctrl-C; 143 TERM.",
    .options = run_options,
    .run = run,
    .needs_no_server = true,
};
