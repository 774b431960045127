/* serve.c: `mwpool serve` and `mwpool check` load the settings and hand them to the supervisor. */
#include "cli/serve.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/paths.h"

const struct cli_option serve_options[] = {
    {"config", "FILE", "read the settings from this YAML file", 'c'},
    {"listen", "ENDPOINT", "listen here too, besides the control socket (repeatable)"},
    {"workers", "N|MIN..MAX", "how many workers (default: the usable CPUs, at least 2)"},
    {"timeout", "DURATION", "the limit on one request's run"},
    {"module", "NAME|PATH.so", "serve a C module, or test or fault (repeatable)"},
    {"python", "CODE[:APP]", "serve a Python module or FILE.py"},
    {"exec", "METHOD=COMMAND", "serve a command as a method (repeatable)"},
    {"stdio", "METHODS=COMMAND", "keep a program running for these methods: a,b=..."},
    {"set", "KEY=VALUE", "any plain setting, or methods.METHOD.KEY (repeatable)"},
    {"state-dir", "DIR", "the folder for the control socket and the incidents"},
    {0},
};

enum exit_status serve_read_source(struct config_source *source,
                                   const struct invocation *invocation)
{
    struct config_flag *flags = xcalloc(invocation->option_count, sizeof(*flags));

    *source = (struct config_source){.file = cli_value(invocation, "config"), .flags = flags};
    for (size_t i = 0; i < invocation->option_count; i++) {
        const struct given_option *option = &invocation->options[i];

        if (cli_find(serve_options, option->name) != NULL && strcmp(option->name, "config") != 0)
            flags[source->flag_count++] = (struct config_flag){option->name, option->value};
    }
    if (!paths_init())
        return cli_fail(STATUS_FAILED, "cannot find this program in /proc: %s", strerror(errno));
    source->folder = getcwd(NULL, 0);
    if (source->folder == NULL)
        return cli_fail(STATUS_FAILED, "cannot find the working directory: %s", strerror(errno));
    source->linked_folder = get_current_dir_name(); /* $PWD, if that is the truth */
    return STATUS_DONE;
}

void serve_release_source(struct config_source *source)
{
    free((void *)source->flags);
    free((void *)source->folder);
    free((void *)source->linked_folder);
}

/* NULL after saying why. */
static struct config *load(const struct config_source *source)
{
    struct buf why = {0};
    struct config *config = config_load(source, &why);

    if (config == NULL)
        cli_fail(STATUS_USAGE, "%s", buf_text(&why));
    buf_release(&why);
    return config;
}

static struct config *reread(void *context, const struct config *running, struct buf *why)
{
    struct config_source source = *(struct config_source *)context;

    source.running = running;
    return config_load(&source, why);
}

enum exit_status serve_run(struct config_source *source, struct supervisor_options options)
{
    struct config *config = load(source);

    if (config == NULL)
        return STATUS_USAGE;

    char *path =
        source->file != NULL ? paths_join(config_source_folder(source), source->file) : NULL;
    options.reread = reread;
    options.context = source;
    options.settings_path = path;

    int status = supervisor_serve(config, &options);
    free(path);
    return status == 0 ? STATUS_DONE : STATUS_FAILED;
}

enum exit_status serve_check(const struct config_source *source, bool boots)
{
    struct config *config = load(source);

    if (config == NULL)
        return STATUS_USAGE;

    size_t pools = config->pool_count;
    size_t listeners = config->listener_count;
    if (!boots)
        config_destroy(&config);
    else if (supervisor_check(config) != 0)
        return STATUS_FAILED;
    printf("ok: %zu pool%s, %zu listener%s; the code %s\n", pools, pools == 1 ? "" : "s", listeners,
           listeners == 1 ? "" : "s", boots ? "boots" : "was not tried");
    return STATUS_DONE;
}

static enum exit_status serve(const struct invocation *invocation)
{
    struct config_source source;
    enum exit_status status = serve_read_source(&source, invocation);

    if (status == STATUS_DONE)
        status =
            serve_run(&source, (struct supervisor_options){.watch = cli_has(invocation, "watch")});
    serve_release_source(&source);
    return status;
}

static enum exit_status check(const struct invocation *invocation)
{
    if (invocation->option_count == (size_t)cli_has(invocation, "no-boot"))
        return cli_misuse(invocation, "check needs -c FILE, or flags that describe a pool");

    struct config_source source;
    enum exit_status status = serve_read_source(&source, invocation);
    if (status == STATUS_DONE)
        status = serve_check(&source, !cli_has(invocation, "no-boot"));
    serve_release_source(&source);
    return status;
}

const struct command command_serve = {
    .name = "serve",
    .summary = "run a server in the foreground",
    .details = "Flags describe the pool `default`, and replace what the file says. With no code\n"
               "named, it serves the module `test`. The log goes to standard error.\n"
               "TERM or INT drains and exits; a second one stops at once. HUP reloads.",
    .options = serve_options,
    .shared_options =
        (const struct cli_option[]){{"watch", NULL, "reload when the code or the file changes"},
                                    {0}},
    .run = serve,
};

const struct command command_check = {
    .name = "check",
    .summary = "check the settings and try to boot the code",
    .details = "Takes the file and the flags of `serve`. Listens on nothing, so it is safe beside\n"
               "a running server. Exits 2 for a bad setting and 1 if the code does not boot.",
    .options = serve_options,
    .shared_options =
        (const struct cli_option[]){{"no-boot", NULL, "check only the settings"}, {0}},
    .run = check,
};
