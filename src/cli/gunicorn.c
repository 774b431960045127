/* gunicorn.c: refuse what a gunicorn deployment asks for and cannot have, and say what to use. */
#include "cli/gunicorn.h"

#include <argz.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/paths.h"
#include "base/text.h"
#include "base/units.h"

#define USUAL_FILE "gunicorn.conf.py"
#define NO_FILE "/dev/null" /* named so that the usual one is not read */

#define LOGGING                                                                                    \
    "configure `logging` in the application; --set log_format=json is for the server's lines"
#define SYSLOG                                                                                     \
    "the log goes to standard error, for the service manager to pass on, or to --log-file"
#define METRICS "--listen http://127.0.0.1:9100 serves Prometheus metrics at /metrics"
#define PASTE "name a module that has application = paste.deploy.loadapp(...)"
#define PROXY "have the proxy send X-Forwarded-For, and name it in --forwarded-allow-ips"
#define UWSGI "have the proxy speak HTTP, as nginx's proxy_pass does"
#define TLS "--certfile and --keyfile serve TLS 1.2 and 1.3; for more, end TLS at a proxy"
#define HTTP2 "a site speaks HTTP/1.1; put a proxy in front for HTTP/2"
#define STRICT "malformed requests are always refused; have the client or a proxy mend them"
#define UNDERSCORES                                                                                \
    "spell headers with dashes; of those with underscores, only a proxy's SCRIPT_NAME counts"
#define DIRTY "run slow work in a pool beside the site, with --python MODULE or -c mwpool.yaml"
#define CONTROL "the control socket is in the state folder, which --state-dir names"
#define BIND "use --bind HOST:PORT or --bind unix:PATH"

const struct cli_option gunicorn_idle[] = {
    {"backlog", "N"},
    {"capture-output"},
    {"do-handshake-on-connect"},
    {"enable-stdio-inheritance", .letter = 'R'},
    {"http-parser", "NAME"},
    {"initgroups"},
    {"limit-request-fields", "N"},
    {"no-access-log"},
    {"no-sendfile"},
    {"proxy-headers"},
    {"reload-engine", "NAME"},
    {"suppress-ragged-eofs"},
    {"worker-tmp-dir", "DIR"},
    {0},
};

const struct cli_option gunicorn_refused[] = {
    {"daemon", NULL, "run it in the foreground, under systemd or another service manager", 'D'},
    {"reuse-port", NULL, "one server uses every core, and 'mwpool reload' deploys with no gap"},
    {"print-config", NULL, "--check-config checks the settings and boots the application"},
    {"spew", NULL, "'mwpool stack PID' shows where a worker is"},
    {"access-logformat", "VALUE",
     "--access-log and --access-logfile write the combined format; have a proxy or a middleware "
     "write another"},
    {"logger-class", "VALUE", LOGGING},
    {"log-config", "VALUE", LOGGING},
    {"log-config-json", "VALUE", LOGGING},
    {"log-syslog", NULL, SYSLOG},
    {"log-syslog-to", "VALUE", SYSLOG},
    {"log-syslog-prefix", "VALUE", SYSLOG},
    {"log-syslog-facility", "VALUE", SYSLOG},
    {"disable-redirect-access-to-syslog", NULL, SYSLOG},
    {"statsd-host", "VALUE", METRICS},
    {"statsd-prefix", "VALUE", METRICS},
    {"dogstatsd-tags", "VALUE", METRICS},
    {"enable-backlog-metric", NULL, METRICS},
    {"paste", "VALUE", PASTE},
    {"paster", "VALUE", PASTE},
    {"paste-global", "VALUE", PASTE},
    {"proxy-protocol", NULL, PROXY},
    {"proxy-allow-from", "VALUE", PROXY},
    {"protocol", "VALUE", UWSGI},
    {"uwsgi-allow-from", "VALUE", UWSGI},
    {"ssl-version", "VALUE", TLS},
    {"cert-reqs", "VALUE", TLS},
    {"ca-certs", "VALUE", TLS},
    {"ciphers", "VALUE", TLS},
    {"http-protocols", "VALUE", HTTP2},
    {"http2-cleartext", "VALUE", HTTP2},
    {"http2-max-concurrent-streams", "VALUE", HTTP2},
    {"http2-initial-window-size", "VALUE", HTTP2},
    {"http2-max-frame-size", "VALUE", HTTP2},
    {"http2-max-header-list-size", "VALUE", HTTP2},
    {"permit-obsolete-folding", NULL, STRICT},
    {"strip-header-spaces", NULL, STRICT},
    {"permit-unconventional-http-method", NULL, STRICT},
    {"permit-unconventional-http-version", NULL, STRICT},
    {"casefold-http-method", NULL, STRICT},
    {"tolerate-dangerous-framing", NULL, STRICT},
    {"forwarder-headers", "VALUE", UNDERSCORES},
    {"header-map", "VALUE", UNDERSCORES},
    {"asgi-loop", "VALUE", "leave it out: the worker chooses its loop"},
    {"asgi-lifespan", "VALUE", "leave it out: lifespan runs if the application has it"},
    {"asgi-disconnect-grace-period", "VALUE",
     "a request whose client has left keeps the rest of its --timeout"},
    {"dirty-app", "VALUE", DIRTY},
    {"dirty-workers", "VALUE", DIRTY},
    {"dirty-timeout", "VALUE", DIRTY},
    {"dirty-threads", "VALUE", DIRTY},
    {"dirty-graceful-timeout", "VALUE", DIRTY},
    {"control-socket", "VALUE", CONTROL},
    {"control-socket-mode", "VALUE", CONTROL},
    {"no-control-socket", NULL, CONTROL},
    {"host", "VALUE", BIND},
    {"port", "VALUE", BIND},
    {"uds", "VALUE", BIND},
    {"fd", "VALUE", "name the descriptor as --bind fd://N"},
    {"factory", NULL, "put () after the factory's name, as in 'main:create_app()'"},
    {"app-dir", "VALUE", "use --pythonpath DIR, or --chdir DIR"},
    {"reload-dir", "VALUE", "--reload watches the directory, and --reload-extra-file DIR another"},
    {"env-file", "VALUE", "use --env NAME=VALUE, or have the application load the file"},
    {"ssl-certfile", "VALUE", "use --certfile and --keyfile"},
    {"ssl-keyfile", "VALUE", "use --certfile and --keyfile"},
    {"limit-max-requests", "VALUE", "it is spelled --max-requests"},
    {"limit-concurrency", "VALUE", "use --worker-connections N; further requests then wait"},
    {0},
};

const char *gunicorn_interface(const char *worker_class)
{
    static const char *const classes[][2] = {
        {"sync", "wsgi"},
        {"gthread", "wsgi"},
        {"egg:gunicorn#sync", "wsgi"},
        {"egg:gunicorn#gthread", "wsgi"},
        {"gunicorn.workers.sync.SyncWorker", "wsgi"},
        {"gunicorn.workers.gthread.ThreadWorker", "wsgi"},
        {"asgi", "asgi"},
        {"uvicorn", "asgi"},
        {"gunicorn.workers.gasgi.ASGIWorker", "asgi"},
        {"uvicorn.workers.UvicornWorker", "asgi"},
        {"uvicorn.workers.UvicornH11Worker", "asgi"},
        {"uvicorn_worker.UvicornWorker", "asgi"},
        {"uvicorn_worker.UvicornH11Worker", "asgi"},
    };

    for (size_t i = 0; i < COUNT_OF(classes); i++) {
        if (strcmp(classes[i][0], worker_class) == 0)
            return classes[i][1];
    }
    return NULL;
}

static bool is_gunicorns(const char *name)
{
    const char *slash = strrchr(name, '/');

    if (text_glob("*.yaml", name) || text_glob("*.yml", name) || text_glob("*.json", name))
        return false;
    return strcmp(name, NO_FILE) == 0 || text_glob("*.py", name) || text_glob("python:*", name) ||
           text_glob("file:*", name) || strstr(slash != NULL ? slash : name, "gunicorn") != NULL;
}

const char *gunicorn_last_config(const struct invocation *invocation, bool gunicorns)
{
    const char *last = NULL;

    for (size_t i = 0; i < invocation->option_count; i++) {
        const struct given_option *option = &invocation->options[i];

        if (strcmp(option->name, "config") == 0 && is_gunicorns(option->value) == gunicorns)
            last = option->value;
    }
    return last;
}

/* Whoever sets less than gunicorn's default wants a guard that these flags cannot give here. */
static bool lowers_head_limit(const struct given_option *option)
{
    static const struct {
        const char *name;
        uint32_t usual;
    } limits[] = {{"limit-request-line", 4094},
                  {"limit-request-fields", 100},
                  {"limit-request-field_size", 8190}};
    uint32_t count = 0;

    for (size_t i = 0; i < COUNT_OF(limits); i++) {
        if (strcmp(limits[i].name, option->name) == 0)
            return units_parse_count(option->value, &count) == NULL && count != 0 &&
                   count < limits[i].usual;
    }
    return false;
}

static void screen_option(const struct given_option *option, struct buf *faults)
{
    const struct cli_option *refused = cli_find(gunicorn_refused, option->name);
    const char *place = option->from_variable ? ", in $" GUNICORN_VARIABLE "," : "";

    if (refused != NULL)
        buf_printf(faults, "--%s%s is not supported: %s%c", option->name, place, refused->help,
                   '\0');
    else if (lowers_head_limit(option))
        buf_printf(faults,
                   "--%s %s%s is not supported: one limit covers a request's whole head; lower it "
                   "as in --set max_head=8K%c",
                   option->name, option->value, place, '\0');
    else if (strcmp(option->name, "worker-class") == 0 && gunicorn_interface(option->value) == NULL)
        buf_printf(faults,
                   "the worker class %s%s is not supported: use --threads N for many slow WSGI "
                   "views at once, or an ASGI application; sync, gthread and uvicorn's work%c",
                   option->value, place, '\0');
}

/* The file that gunicorn would read, or NULL. It reads the usual one only if none is named. */
static char *find_config(const struct invocation *invocation, const char *directory)
{
    const char *named = gunicorn_last_config(invocation, true);

    if (named != NULL)
        return strcmp(named, NO_FILE) != 0 ? xstrdup(named) : NULL;
    if (access(USUAL_FILE, F_OK) == 0)
        return xstrdup("./" USUAL_FILE);

    char *path = paths_join(directory, USUAL_FILE);
    if (access(path, F_OK) == 0)
        return path;
    free(path);
    return NULL;
}

enum exit_status gunicorn_screen(const struct invocation *invocation, const char *directory,
                                 struct buf *warnings)
{
    const bool ignores = cli_has(invocation, IGNORE_OPTION);
    char *config = find_config(invocation, directory);
    struct buf faults = {0};

    for (size_t i = 0; i < invocation->option_count; i++)
        screen_option(&invocation->options[i], &faults);
    if (config != NULL)
        buf_printf(&faults,
                   "%s is gunicorn's, and is not read: give its settings as flags, such as --bind "
                   "and --workers, or in a YAML file with -c%c",
                   config, '\0');
    for (const char *line = NULL; (line = argz_next(faults.data, faults.size, line)) != NULL;) {
        if (ignores)
            buf_printf(warnings, "ignored: %s%c", line, '\0');
        else
            cli_fail(STATUS_USAGE, "%s", line);
    }

    const bool refuses = !ignores && faults.size > 0;
    buf_release(&faults);
    free(config);
    return refuses ? cli_misuse(invocation, "to start all the same, add --" IGNORE_OPTION)
                   : STATUS_DONE;
}
