/* web.c: `mwpool web` serves a WSGI or an ASGI application, and takes gunicorn's command line. */
#include <errno.h>
#include <stdlib.h>
#include <systemd/sd-daemon.h>

#include "base/alloc.h"
#include "base/paths.h"
#include "cli/gunicorn.h"
#include "cli/serve.h"
#include "cli/web_settings.h"

static const struct cli_option web_options[] = {
    {"bind", "ADDRESS", "HOST:PORT, unix:PATH or fd://N (repeatable)", 'b'},
    {"workers", "N|MIN..MAX", "how many (default: $WEB_CONCURRENCY, else the CPUs)", 'w'},
    {"threads", "N", "for WSGI: requests at once in each worker"},
    {"timeout", "DURATION", "the limit on one request; 0 is none (default: 30s)", 't'},
    {"reload", NULL, "reload when the code changes, for development"},
    {"chdir", "DIR", "the application's directory"},
    {"env", "NAME=VALUE", "a variable for the application (repeatable)", 'e'},
    {"certfile", "FILE", "serve TLS with this certificate and its chain"},
    {"keyfile", "FILE", "that certificate's private key"},
    {"forwarded-allow-ips", "LIST", "the proxies to trust, or * (default: loopback)"},
    {"access-log", NULL, "log each request to standard output"},
    {"access-logfile", "FILE", "log each request to this file"},
    {"log-level", "LEVEL", "debug, info, warning or error"},
    {"preload", NULL, "import once, and fork the workers from that"},
    {"max-requests", "N", "recycle a worker after about so many"},
    {"graceful-timeout", "DURATION", "how long a stop waits for requests"},
    {"keep-alive", "DURATION", "how long an idle connection is kept (default: 75s)"},
    {"user", "USER", "become this user once the sockets are bound", 'u'},
    {"name", "NAME", "what to call the site's state folder", 'n'},
    {"check-config", NULL, "check the settings, boot the application and exit"},
    {IGNORE_OPTION, NULL, "only warn of gunicorn's file and its other flags"},
    {0},
};

/* These work too. docs/gunicorn.md describes them. */
static const struct cli_option rare_options[] = {
    {"error-logfile", "FILE"},
    {"group", "GROUP", .letter = 'g'},
    {"limit-request-field_size", "N"},
    {"limit-request-line", "N"},
    {"log-file", "FILE"},
    {"max-requests-jitter", "N"},
    {"pid", "FILE", .letter = 'p'},
    {"pythonpath", "LIST"},
    {"reload-extra-file", "FILE"},
    {"root-path", "PATH"},
    {"umask", "MASK", .letter = 'm'},
    {"watch"},
    {"websocket-max-message-size", "N"},
    {"worker-class", "CLASS", .letter = 'k'},
    {"worker-connections", "N"},
    {0},
};

/* The process stays where it is, so that a reload can follow a link that a deploy has switched. */
static enum exit_status find_folders(struct config_web *web, const struct config_source *source,
                                     const char *directory)
{
    web->linked_folder =
        paths_join(config_source_folder(source), directory != NULL ? directory : "");
    web->folder = realpath(web->linked_folder, NULL);
    if (web->folder == NULL)
        return cli_fail(STATUS_USAGE, "--chdir: %s: %s", web->linked_folder, strerror(errno));
    return STATUS_DONE;
}

/* Takes from `serve` the flags that mean something else here. */
static void leave_to_web(struct config_source *source, const struct invocation *invocation)
{
    struct config_flag *flags = (struct config_flag *)source->flags;
    size_t kept = 0;

    for (size_t i = 0; i < source->flag_count; i++) {
        if (strcmp(flags[i].name, "timeout") != 0)
            flags[kept++] = flags[i];
    }
    source->flag_count = kept;
    source->file = gunicorn_last_config(invocation, false);
}

static enum exit_status find_application(struct config_web *web, const struct config_source *source,
                                         const struct invocation *invocation)
{
    if (invocation->operand_count > 1)
        return cli_misuse(invocation, "web serves one application, and does not expect \"%s\"",
                          invocation->operands[1]);
    if (invocation->operand_count == 0 && source->file == NULL)
        return cli_misuse(invocation, "web needs an application, as in 'mwpool web shop.wsgi'");
    web->application = invocation->operand_count > 0 ? invocation->operands[0] : NULL;
    return STATUS_DONE;
}

/* NULL for standard error. */
static char *log_path(const struct config_web *web, const struct invocation *invocation)
{
    const char *name =
        cli_value(invocation, cli_has(invocation, "log-file") ? "log-file" : "error-logfile");

    if (name == NULL || strcmp(name, "-") == 0 || strcmp(name, "/dev/stderr") == 0)
        return NULL;
    return paths_join(web->folder, name);
}

static void find_watched(const struct config_web *web, const struct invocation *invocation,
                         struct buf *paths)
{
    web_settings_python_path(web, invocation, paths);
    for (size_t i = 0; i < invocation->option_count; i++) {
        if (strcmp(invocation->options[i].name, "reload-extra-file") != 0)
            continue;

        char *path = paths_join(web->linked_folder, invocation->options[i].value);
        buf_append(paths, path, strlen(path) + 1);
        free(path);
    }
}

static enum exit_status run_site(struct config_source *source, const struct invocation *invocation,
                                 struct span warnings)
{
    const char *pid_name = cli_value(invocation, "pid");
    char *pid = pid_name != NULL ? paths_join(source->web->folder, pid_name) : NULL;
    char *log = log_path(source->web, invocation);
    struct buf watched = {0};

    find_watched(source->web, invocation, &watched);

    const struct supervisor_options options = {
        .watch = cli_has(invocation, "reload") || cli_has(invocation, "watch"),
        .watched = buf_span(&watched),
        .pid_path = pid,
        .log_path = log,
        .warnings = warnings,
    };
    const enum exit_status status = serve_run(source, options);
    buf_release(&watched);
    free(log);
    free(pid);
    return status;
}

static void release(struct config_web *web)
{
    web_settings_release(web);
    for (size_t i = 0; i < web->activated.count; i++)
        free(web->activated.items[i]);
    free(web->activated.items);
    free((void *)web->folder);
    free((void *)web->linked_folder);
}

static enum exit_status web(const struct invocation *invocation)
{
    struct config_web site = {.name = cli_value(invocation, "name")};
    struct config_source source;
    struct buf warnings = {0};
    enum exit_status status = serve_read_source(&source, invocation);
    const int activated = sd_listen_fds_with_names(0, &site.activated.items);

    site.activated.count = (size_t)MAX(activated, 0);
    source.web = &site;
    leave_to_web(&source, invocation);
    if (status == STATUS_DONE)
        status = find_folders(&site, &source, cli_value(invocation, "chdir"));
    if (status == STATUS_DONE)
        status = gunicorn_screen(invocation, site.linked_folder, &warnings);
    if (status == STATUS_DONE)
        status = find_application(&site, &source, invocation);
    if (status == STATUS_DONE)
        status = web_settings_read(&site, invocation);
    if (status == STATUS_DONE)
        status = cli_has(invocation, "check-config")
                     ? serve_check(&source, true)
                     : run_site(&source, invocation, buf_span(&warnings));
    buf_release(&warnings);
    release(&site);
    serve_release_source(&source);
    return status;
}

const struct command command_web = {
    .name = "web",
    .operands = "MODULE[:NAME]",
    .summary = "serve a WSGI or ASGI web application",
    .details = "NAME is `application`, else `app`, unless given; it may be a factory, as in\n"
               "'shop:create_app()'. The default bind is $PORT on all addresses, else\n"
               "127.0.0.1:8000. Most flags of gunicorn work too, such as -k, --pid and --group.\n"
               "The flags that name other code, such as --python, add a pool beside the site.",
    .max_operands = ANY_NUMBER, /* a refused flag comes first, whose value may look like one */
    .options = web_options,
    .shared_options = serve_options,
    .run = web,
    .unlisted =
        (const struct cli_option *const[]){rare_options, gunicorn_idle, gunicorn_refused, NULL},
    .variable = GUNICORN_VARIABLE,
};
