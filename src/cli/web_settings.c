/* web_settings.c: turn the flags and variables of `mwpool web`, as gunicorn spells them, into
 * settings. Most values are only passed on, to be checked as a file's are. */
#include "cli/web_settings.h"

#include <argz.h>
#include <inttypes.h>
#include <stdlib.h>
#include <strings.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/paths.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/gunicorn.h"

#define USUAL_PORT "8000"
#define USUAL_BOOT_TIMEOUT_NS (60 * SECOND)
#define USUAL_HEAD_BYTES (64 * KIB)
#define LARGEST_HEAD_BYTES MIB
#define NO_TIME_LIMIT "365d"

/* One flag or variable on its way into `web`. */
struct given {
    struct config_web *web;
    const struct invocation *invocation;
    const struct rule *rule;
    const char *origin;
    const char *value;
    bool is_default;
};

struct rule {
    const char *name; /* of a flag, or with a $ of a variable */
    const char *setting;
    bool of_listener;
    const char *(*convert)(const struct given *given); /* gives NULL, or what is wrong */
};

static void add_flag(struct config_web *web, struct config_web_flag flag)
{
    struct config_web_flag *flags =
        xreallocarray((void *)web->flags, web->flag_count + 1, sizeof(*flags));

    flag.origin = xstrdup(flag.origin);
    flag.value = xstrdup(flag.value);
    flags[web->flag_count++] = flag;
    web->flags = flags;
}

/* Sets the rule's setting. NULL, so that a converter can return it. */
PRINTF_LIKE(2, 3) static const char *set(const struct given *given, const char *format, ...)
{
    struct buf value = {0};
    va_list args;

    va_start(args, format);
    buf_vprintf(&value, format, args);
    va_end(args);
    add_flag(given->web,
             (struct config_web_flag){given->origin, given->rule->setting, buf_text(&value),
                                      given->rule->of_listener, given->is_default});
    buf_release(&value);
    return NULL;
}

/* A default for another setting, which follows from this flag. */
static void imply(const struct given *given, const char *setting, const char *value)
{
    add_flag(given->web,
             (struct config_web_flag){given->origin, setting, value, .is_default = true});
}

static const char *as_it_is(const struct given *given)
{
    return set(given, "%s", given->value);
}

static const char *as_bind(const struct given *given)
{
    const char *text = given->value;

    if (text_glob("unix://*", text))
        return set(given, "unix:%s", text + strlen("unix://"));
    if (text_glob("unix:*", text) || text_glob("fd://*", text) || text_glob("systemd:*", text))
        return as_it_is(given);
    if (text_glob("tcp://*", text) || text_glob("http://*", text))
        text = strstr(text, "//") + 2;
    if (text_glob("https://*", text))
        return "write HOST:PORT, and add --certfile and --keyfile";
    if (strchr(text, '/') != NULL && !text_glob("*:*[0-9]/", text))
        return "expected HOST:PORT, or for a socket file unix:PATH";
    if (text_is_made_of(text, TEXT_DIGITS))
        return "a port alone is written :PORT for all addresses, or 127.0.0.1:PORT for this "
               "machine";

    const bool has_host = text[0] != '\0' && (text[0] != ':' || text[1] == ':');
    const bool has_port = strchr(text, ':') != NULL && !text_glob("*]", text);
    return set(given, "http://%s%s%s", has_host ? "" : "0.0.0.0", text,
               has_port ? "" : ":" USUAL_PORT);
}

static const char *as_port(const struct given *given)
{
    return set(given, "http://0.0.0.0:%s", given->value);
}

/* gunicorn's timeout limits the import too, so deployments raise it for a slow one. */
static const char *as_timeout(const struct given *given)
{
    int64_t span_ns = 0;
    const char *problem = units_parse_duration(given->value, &span_ns);
    const char *text = span_ns == 0 ? NO_TIME_LIMIT : given->value;

    if (problem != NULL)
        return problem;
    set(given, "%s", text);
    if (span_ns == 0 || span_ns > USUAL_BOOT_TIMEOUT_NS)
        imply(given, "boot_timeout", text);
    if (span_ns == 0) /* or one request could hold a stop for ever */
        imply(given, "shutdown_timeout", "30s");
    return NULL;
}

static const char *as_interface(const struct given *given)
{
    const char *interface = gunicorn_interface(given->value);

    return interface != NULL ? set(given, "%s", interface) : NULL; /* else it is being ignored */
}

/* What the import leaves open is shared, as with gunicorn, and is only warned of. */
static const char *as_preload(const struct given *given)
{
    imply(given, "strict_fork", "false");
    return set(given, "true");
}

static const char *as_variable(const struct given *given)
{
    const char *equals = strchr(given->value, '=');

    return equals != NULL && equals != given->value ? as_it_is(given) : "expected NAME=VALUE";
}

static const char *as_log_level(const struct given *given)
{
    static const char *const others[][2] = {
        {"critical", "error"}, {"fatal", "error"}, {"warn", "warning"}, {"trace", "debug"}};

    for (size_t i = 0; i < COUNT_OF(others); i++) {
        if (strcasecmp(given->value, others[i][0]) == 0)
            return set(given, "%s", others[i][1]);
    }
    return as_it_is(given);
}

static const char *as_access_log(const struct given *given)
{
    const bool is_output = given->value[0] == '\0' || strcmp(given->value, "/dev/stdout") == 0;

    return is_output ? set(given, "-") : as_it_is(given);
}

static const char *as_access_log_file(const struct given *given)
{
    return given->value[0] != '\0' ? as_access_log(given) : NULL;
}

/* A number as Python or C writes it: 007, 0o007, 0x7 or 7. */
static const char *as_mode(const struct given *given)
{
    const bool is_octal = strncasecmp(given->value, "0o", 2) == 0;
    const char *digits = given->value + (is_octal ? 2 : 0);
    char *end = NULL;
    const unsigned long mask = strtoul(digits, &end, is_octal ? 8 : 0);

    if (end == digits || *end != '\0' || mask > 0777)
        return "expected a mask such as 007";
    return set(given, "%03lo", ~mask & 0777);
}

/* One limit covers the whole head here, so it grows by each part's. 0 is no limit. */
static const char *as_head_size(const struct given *given)
{
    static const char *const parts[] = {"limit-request-line", "limit-request-field_size"};
    uint32_t bytes = 0;
    const char *problem = units_parse_count(given->value, &bytes);
    uint64_t total = USUAL_HEAD_BYTES;

    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        const char *text = cli_value(given->invocation, parts[i]);

        if (text != NULL && units_parse_count(text, &bytes) == NULL)
            total += bytes != 0 ? bytes : LARGEST_HEAD_BYTES;
    }
    return problem != NULL ? problem
                           : set(given, "%" PRIu64, MIN(total, (uint64_t)LARGEST_HEAD_BYTES));
}

static const char *as_script_name(const struct given *given)
{
    return set(given, "%s", given->value[0] != '\0' ? given->value : "/");
}

static const struct rule rules[] = {
    {"bind", "endpoint", true, as_bind},
    {"timeout", "timeout", false, as_timeout},
    {"threads", "threads", false, as_it_is},
    {"worker-class", "interface", false, as_interface},
    {"worker-connections", "concurrency", false, as_it_is},
    {"preload", "preload", false, as_preload},
    {"max-requests", "max_requests", false, as_it_is},
    {"max-requests-jitter", "max_requests_jitter", false, as_it_is},
    {"graceful-timeout", "shutdown_timeout", false, as_it_is},
    {"env", "env", false, as_variable},
    {"user", "user", false, as_it_is},
    {"group", "user_group", false, as_it_is},
    {"log-level", "log_level", false, as_log_level},
    {"keep-alive", "keep_alive", true, as_it_is},
    {"certfile", "tls_certificate", true, as_it_is},
    {"keyfile", "tls_key", true, as_it_is},
    {"forwarded-allow-ips", "forwarded_allow_ips", true, as_it_is},
    {"access-log", "access_log", true, as_access_log},
    {"access-logfile", "access_log", true, as_access_log_file},
    {"umask", "mode", true, as_mode},
    {"limit-request-line", "max_head", true, as_head_size},
    {"limit-request-field_size", "max_head", true, as_head_size},
    {"websocket-max-message-size", "max_websocket_message", true, as_it_is},
    {"root-path", "script_name", true, as_script_name},
    {"$PORT", "endpoint", true, as_port},
    {"$WEB_CONCURRENCY", "workers", false, as_it_is},
    {"$FORWARDED_ALLOW_IPS", "forwarded_allow_ips", true, as_it_is},
};

static const char *variable(const char *name)
{
    const char *value = getenv(name);

    return value != NULL && value[0] != '\0' ? value : NULL;
}

static enum exit_status read_option(struct config_web *web, const struct invocation *invocation,
                                    const struct given_option *option)
{
    enum exit_status status = STATUS_DONE;

    for (const struct rule *rule = rules; rule < rules + COUNT_OF(rules); rule++) {
        if (strcmp(rule->name, option->name) != 0)
            continue;

        char *origin =
            xasprintf("--%s%s", rule->name, option->from_variable ? " in $" GUNICORN_VARIABLE : "");
        const char *problem =
            rule->convert(&(struct given){web, invocation, rule, origin, option->value});
        if (problem != NULL)
            status = cli_fail(STATUS_USAGE, "%s: \"%.80s\": %s", origin, option->value, problem);
        free(origin);
    }
    return status;
}

static void read_variables(struct config_web *web, const struct invocation *invocation)
{
    for (const struct rule *rule = rules; rule < rules + COUNT_OF(rules); rule++) {
        const char *value = rule->name[0] == '$' ? variable(rule->name + 1) : NULL;

        if (value != NULL)
            (void)rule->convert(&(struct given){web, invocation, rule, rule->name, value, true});
    }
    if (variable("PORT") == NULL)
        add_flag(web, (struct config_web_flag){"the default bind", "endpoint",
                                               "http://127.0.0.1:" USUAL_PORT, true, true});
}

/* gunicorn puts each in front of those before it. */
void web_settings_python_path(const struct config_web *web, const struct invocation *invocation,
                              struct buf *folders)
{
    const char *given = cli_value(invocation, "pythonpath");
    char *list = xstrdup(given != NULL ? given : "");

    for (char *comma = list; comma != NULL;) {
        comma = strrchr(list, ',');

        const char *name = comma != NULL ? comma + 1 : list;
        char *path = paths_join(web->linked_folder, name);
        if (name[0] != '\0')
            buf_append(folders, path, strlen(path) + 1);
        if (comma != NULL)
            *comma = '\0';
        free(path);
    }
    free(list);
}

static void add_python_path(struct config_web *web, const struct invocation *invocation)
{
    const char *rest = variable("PYTHONPATH");
    struct buf folders = {0};

    web_settings_python_path(web, invocation, &folders);
    for (size_t i = 0; i < web->flag_count; i++) {
        if (strcmp(web->flags[i].setting, "env") == 0 &&
            text_glob("PYTHONPATH=?*", web->flags[i].value))
            rest = strchr(web->flags[i].value, '=') + 1;
    }
    if (folders.size > 0) {
        argz_stringify(folders.data, folders.size, ':');

        char *value = xasprintf("PYTHONPATH=%s%s%s", folders.data, rest != NULL ? ":" : "",
                                rest != NULL ? rest : "");
        add_flag(web, (struct config_web_flag){"--pythonpath", "env", value});
        free(value);
    }
    buf_release(&folders);
}

enum exit_status web_settings_read(struct config_web *web, const struct invocation *invocation)
{
    enum exit_status status = STATUS_DONE;

    for (size_t i = 0; status == STATUS_DONE && i < invocation->option_count; i++)
        status = read_option(web, invocation, &invocation->options[i]);
    read_variables(web, invocation);
    add_python_path(web, invocation);
    if (cli_has(invocation, "chdir"))
        add_flag(web, (struct config_web_flag){"--chdir", "directory", web->linked_folder});
    return status;
}

void web_settings_release(struct config_web *web)
{
    for (size_t i = 0; i < web->flag_count; i++) {
        free((void *)web->flags[i].origin);
        free((void *)web->flags[i].value);
    }
    free((void *)web->flags);
}
