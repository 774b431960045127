/* serve.c: `mwpool serve` and `mwpool check` load the settings and hand them to the supervisor. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/paths.h"
#include "cli/cli.h"
#include "config/config.h"
#include "supervisor/supervisor.h"

static const struct cli_option setting_options[] = {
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

typedef enum exit_status config_user_fn(const struct invocation *invocation, struct config *config,
                                        struct config_source *source);

static bool is_setting_flag(const char *name)
{
    for (const struct cli_option *option = setting_options; option->name != NULL; option++) {
        if (strcmp(option->name, name) == 0)
            return strcmp(name, "config") != 0;
    }
    return false;
}

/* Loads the settings and gives them to `use`, which takes them over. */
static enum exit_status with_config(const struct invocation *invocation, config_user_fn *use)
{
    if (!paths_init())
        return cli_fail(STATUS_FAILED, "cannot find this program in /proc: %s", strerror(errno));

    char *folder = getcwd(NULL, 0);
    if (folder == NULL)
        return cli_fail(STATUS_FAILED, "cannot find the working directory: %s", strerror(errno));

    struct config_flag *flags = xcalloc(invocation->option_count, sizeof(*flags));
    char *linked_folder = get_current_dir_name(); /* $PWD, if that is the truth */
    struct config_source source = {cli_value(invocation, "config"), folder, flags, 0,
                                   linked_folder};
    for (size_t i = 0; i < invocation->option_count; i++) {
        const struct given_option *option = &invocation->options[i];

        if (is_setting_flag(option->name))
            flags[source.flag_count++] = (struct config_flag){option->name, option->value};
    }

    struct buf why = {0};
    struct config *config = config_load(&source, &why);
    enum exit_status status = config != NULL ? use(invocation, config, &source)
                                             : cli_fail(STATUS_USAGE, "%s", buf_text(&why));
    buf_release(&why);
    free(flags);
    free(linked_folder);
    free(folder);
    return status;
}

static struct config *reread(void *context, const struct config *running, struct buf *why)
{
    struct config_source source = *(struct config_source *)context;

    source.running = running;
    return config_load(&source, why);
}

static enum exit_status serve_config(const struct invocation *invocation, struct config *config,
                                     struct config_source *source)
{
    char *path =
        source->file != NULL ? paths_join(config_source_folder(source), source->file) : NULL;
    struct supervisor_options options = {reread, source, cli_has(invocation, "watch"), path};
    int status = supervisor_serve(config, &options);

    free(path);
    return status == 0 ? STATUS_DONE : STATUS_FAILED;
}

static enum exit_status check_config(const struct invocation *invocation, struct config *config,
                                     struct config_source *source UNUSED)
{
    size_t pools = config->pool_count;
    size_t listeners = config->listener_count;
    bool boots = !cli_has(invocation, "no-boot");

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
    return with_config(invocation, serve_config);
}

static enum exit_status check(const struct invocation *invocation)
{
    if (invocation->option_count == (size_t)cli_has(invocation, "no-boot"))
        return cli_misuse(invocation, "check needs -c FILE, or flags that describe a pool");
    return with_config(invocation, check_config);
}

const struct command command_serve = {
    .name = "serve",
    .summary = "run a server in the foreground",
    .details = "Flags describe the pool `default`, and replace what the file says. With no code\n"
               "named, it serves the module `test`. The log goes to standard error.\n"
               "TERM or INT drains and exits; a second one stops at once. HUP reloads.",
    .options = setting_options,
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
    .options = setting_options,
    .shared_options =
        (const struct cli_option[]){{"no-boot", NULL, "check only the settings"}, {0}},
    .run = check,
};
