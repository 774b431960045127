/* listeners.c: keep the listeners that the settings name, and the router informed of them. Runs in
 * the supervisor, which owns their sockets. */
#include "supervisor/listeners.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/text.h"
#include "supervisor/children/router_child.h"
#include "supervisor/listener.h"
#include "supervisor/state_dir.h"

#define CONTROL_NAME "control.sock"

enum listener_state {
    LISTENER_OPEN,
    LISTENER_ADDED,   /* by a reload that may yet fail; the router knows nothing of it */
    LISTENER_REMOVED, /* by a reload that has yet to answer; its `config` is gone */
};

struct listener {
    uint32_t number;
    enum listener_state state;
    const struct config_listener *config;
    struct listener_socket socket;
};

static struct {
    struct listener *items;
    size_t count;
    uint32_t last_number;
    struct config_listener control;
} listeners;

static struct listener *add(const struct config_listener *config, enum listener_state state)
{
    listeners.items = xreallocarray(listeners.items, listeners.count + 1, sizeof(struct listener));
    listeners.items[listeners.count] =
        (struct listener){++listeners.last_number, state, config, {config->endpoint, -1}};
    return &listeners.items[listeners.count++];
}

static const struct listener *find(const char *name)
{
    for (size_t i = 0; name != NULL && i < listeners.count; i++) {
        const struct config_listener *config = listeners.items[i].config;

        if (config != NULL && config->name != NULL && strcmp(config->name, name) == 0)
            return &listeners.items[i];
    }
    return NULL;
}

/* Returns whether there is no `trouble`. */
static bool check(const struct config_listener *config, const char *trouble)
{
    if (trouble != NULL)
        log_error("cannot listen on %s: %s", endpoint_format(&config->endpoint).text, trouble);
    return trouble == NULL;
}

static const char *open_bound(const struct config_listener *config, const struct config_user *user,
                              enum listener_state state)
{
    struct listener *listener = add(config, state);

    /* A bridge connects out. */
    return config->endpoint.kind == ENDPOINT_NATS ? NULL
                                                  : listener_bind(&listener->socket, config, user);
}

/* One name may stand for several sockets. Those that are taken lose their entry in `names`. */
static const char *open_activated(const struct config_listener *config, char **names, int count)
{
    const char *trouble = "systemd passed no socket with that FileDescriptorName";

    for (int i = 0; i < count; i++) {
        if (names[i] == NULL || strcmp(names[i], config->endpoint.path) != 0)
            continue;
        if (trouble == NULL && config->web != NULL)
            return "several sockets have that name, and a site's listener takes one; name each as "
                   "fd://3, fd://4 and so on, or let 'mwpool web' take them all";
        free(names[i]);
        names[i] = NULL;
        trouble =
            listener_adopt(&add(config, LISTENER_OPEN)->socket, config, SD_LISTEN_FDS_START + i);
        if (trouble != NULL)
            break;
    }
    return trouble;
}

static const char *open_inherited(const struct config_listener *config, char **names, int count)
{
    const int fd = endpoint_descriptor(&config->endpoint);
    const int index = fd - SD_LISTEN_FDS_START;

    if (index >= 0 && index < count && names[index] != NULL) {
        free(names[index]);
        names[index] = NULL;
    } else if (fcntl(fd, F_GETFD) != 0) { /* all of our own close on exec */
        return "no such descriptor was inherited, or another listener has it";
    }

    /* The standard three keep their numbers, so a socket there is used through a copy. */
    const int own = fd > STDERR_FILENO ? fd : dup(fd);
    return listener_adopt(&add(config, LISTENER_OPEN)->socket, config, own);
}

static const char *open_at_start(const struct config *config,
                                 const struct config_listener *listener, char **names, int count)
{
    if (listener->endpoint.kind == ENDPOINT_SYSTEMD)
        return open_activated(listener, names, count);
    if (listener->endpoint.kind == ENDPOINT_FD)
        return open_inherited(listener, names, count);
    return open_bound(listener, &config->user, LISTENER_OPEN);
}

bool listeners_open(const struct config *config)
{
    char **names = NULL;
    int count = sd_listen_fds_with_names(1, &names);
    bool opened = true;

    for (size_t i = 0; opened && i < config->listener_count; i++) {
        const struct config_listener *each = &config->listeners[i];

        opened = check(each, open_at_start(config, each, names, count));
    }
    for (int i = 0; i < count; i++) {
        if (names[i] != NULL)
            log_warning("systemd passed the socket \"%s\", which no listener names", names[i]);
        free(names[i]);
    }
    free(names);
    return opened;
}

bool listeners_open_control(const char *state_dir)
{
    char *text = xasprintf("unix:%s/" CONTROL_NAME, state_dir);
    struct endpoint_text why;

    listeners.control = (struct config_listener){
        .has_mode = true,
        .mode = S_IRUSR | S_IWUSR,
        .group = CONFIG_NO_GROUP,
    };
    bool parsed = endpoint_parse(text, NULL, &listeners.control.endpoint, &why);
    free(text);
    if (!parsed)
        log_error("cannot make the control socket; use a shorter --state-dir: %s", why.text);
    return parsed && check(&listeners.control, open_bound(&listeners.control, NULL, LISTENER_OPEN));
}

static void report(const struct listener *listener, const char *verb)
{
    if (listener->socket.fd >= 0)
        log_info("%s on %s", verb, endpoint_format(&listener->socket.endpoint).text);
}

void listeners_report(void)
{
    for (size_t i = 0; i < listeners.count; i++)
        report(&listeners.items[i], "listening");
}

void listeners_describe_site(struct buf *out, const char *pool)
{
    const char *separator = "";

    for (size_t i = 0; i < listeners.count; i++) {
        const struct listener *listener = &listeners.items[i];
        const struct config_listener *config = listener->config;
        struct endpoint address;

        if (config == NULL || config->web == NULL || strcmp(config->web, pool) != 0)
            continue;
        if (!endpoint_of_http_socket(listener->socket.fd, &address))
            address = config->endpoint;

        const struct endpoint_text url = endpoint_format(&address);
        const bool secure = address.kind == ENDPOINT_HTTP && config->tls_key != NULL;
        buf_printf(out, "%s%s%s", separator, secure ? "https" : "",
                   url.text + (secure ? strlen("http") : 0));
        separator = " and ";
    }
}

/* The pool that serves it, or "" if the router does. */
static const char *service_of(const struct config_listener *config)
{
    for (size_t i = 0; config->name != NULL && i < supervisor.config->service_count; i++) {
        const struct config_pool *pool = &supervisor.config->services[i];

        if (pool->listener != NULL && strcmp(pool->listener, config->name) == 0)
            return pool->name;
    }
    return "";
}

static void send_listener(const struct listener *listener)
{
    const struct config_listener *config = listener->config;
    struct listener_spec spec;
    struct buf body = {0};

    memset(&spec, 0, sizeof(spec));
    spec.number = listener->number;
    text_copy(spec.endpoint, sizeof(spec.endpoint),
              span_of(endpoint_format(&listener->socket.endpoint).text));
    spec.curve = config->auth == AUTH_CURVE;
    spec.zeromq = config_listener_is_zeromq(config);
    spec.tcp = listener->socket.tcp;
    spec.has_own_jobs = config->endpoint.kind == ENDPOINT_NATS;
    text_copy(spec.service, sizeof(spec.service), span_of(service_of(config)));
    if (config->web != NULL)
        text_copy(spec.site, sizeof(spec.site), span_of(config->web));
    spec.control = config == &listeners.control;
    spec.text_errors = config->text_errors;
    spec.hides_tracebacks = config_listener_has_service(config) && !config->tracebacks;
    memcpy(spec.secret_key, config->secret_key, sizeof(spec.secret_key));
    if (config->opaque != NULL)
        text_copy(spec.opaque_method, sizeof(spec.opaque_method), span_of(config->opaque));

    for (size_t i = 0; i < config->allow.count; i++)
        buf_append(&body, config->allow.items[i], strlen(config->allow.items[i]) + 1);
    spec.allow_size = (uint32_t)body.size;
    spec.client_keys_size = (uint32_t)config->client_keys.size;
    spec.error_reply_size = (uint32_t)config->error_reply.size;
    buf_append(&body, config->client_keys.data, config->client_keys.size);
    buf_append(&body, config->error_reply.data, config->error_reply.size);

    /* With part of its `allow` list it could serve more than it should. */
    if (body.failed)
        router_missed_a_message();
    else
        router_send_message(&(struct link_message){TO_ROUTER_LISTEN,
                                                   LINK_HEAD(spec),
                                                   buf_span(&body),
                                                   {listener->socket.fd},
                                                   spec.service[0] == '\0'});
    buf_release(&body);
}

void listeners_send(void)
{
    for (size_t i = 0; i < listeners.count; i++)
        if (listeners.items[i].state == LISTENER_OPEN)
            send_listener(&listeners.items[i]);
}

int listeners_socket(const char *name)
{
    const struct listener *listener = find(name);

    return listener != NULL ? listener->socket.fd : -1;
}

/* Whether an open listener has the same port or file, as when its host or its scheme is changed. */
static bool is_in_the_way(const struct listener *listener, const struct endpoint *wanted)
{
    const struct endpoint *taken = &listener->socket.endpoint;

    if (listener->state != LISTENER_OPEN || listener->socket.fd < 0)
        return false;
    return endpoint_is_file(wanted) ? strcmp(wanted->path, taken->path) == 0
                                    : wanted->port != 0 && wanted->port == taken->port;
}

static void explain(struct buf *why, const struct config_listener *config, const char *trouble)
{
    for (size_t i = 0; i < listeners.count; i++) {
        if (is_in_the_way(&listeners.items[i], &config->endpoint)) {
            buf_printf(why,
                       "cannot listen on %s while %s is open; remove that by one reload and add "
                       "this by the next, or restart",
                       config->name, endpoint_format(&listeners.items[i].socket.endpoint).text);
            return;
        }
    }
    buf_printf(why, "cannot listen on %s: %s", config->name, trouble);
}

bool listeners_prepare(const struct config *config, struct buf *why)
{
    for (size_t i = 0; i < config->listener_count; i++) {
        const struct config_listener *each = &config->listeners[i];

        if (find(each->name) != NULL)
            continue;

        const char *trouble = endpoint_is_inherited(&each->endpoint)
                                  ? "systemd passes its sockets only at a start, so restart"
                                  : open_bound(each, NULL, LISTENER_ADDED);
        if (trouble != NULL) {
            explain(why, each, trouble);
            return false;
        }
    }
    return true;
}

bool listeners_commit(const struct config *config)
{
    bool applied = true;

    for (size_t i = 0; i < listeners.count; i++) {
        struct listener *listener = &listeners.items[i];

        if (listener->config == &listeners.control)
            continue;

        const struct config_listener *next = config_find_listener(config, listener->config->name);
        if (next == NULL) {
            router_send(TO_ROUTER_UNLISTEN, LINK_HEAD((struct listener_ref){listener->number}),
                        (struct span){0});
            report(listener, "no longer listening");
        } else if (listener->state == LISTENER_ADDED) {
            report(listener, "listening");
        } else {
            applied &= listener_update_file(&listener->socket, listener->config, next);
        }
        listener->state = next != NULL ? LISTENER_OPEN : LISTENER_REMOVED;
        listener->config = next;
    }
    return applied;
}

void listeners_tidy(void)
{
    size_t kept = 0;

    for (size_t i = 0; i < listeners.count; i++) {
        struct listener *listener = &listeners.items[i];

        if (listener->state == LISTENER_OPEN) {
            listeners.items[kept++] = *listener;
            continue;
        }
        /* A gateway and its template keep their copies while they drain, and so does a helper that
         * a failed reload has forked. This ends the listening for them too, and fails only if it
         * never began. */
        if (listener->socket.endpoint.kind == ENDPOINT_HTTP || listener->state == LISTENER_ADDED)
            (void)shutdown(listener->socket.fd, SHUT_RDWR);
        listener_close(&listener->socket);
    }
    listeners.count = kept;
}

void listeners_close(void)
{
    for (size_t i = 0; i < listeners.count; i++) {
        struct listener_socket *socket = &listeners.items[i].socket;

        if (listeners.items[i].config == &listeners.control) /* its folder may have moved */
            (void)snprintf(socket->endpoint.path, sizeof(socket->endpoint.path),
                           "/proc/self/fd/%d/" CONTROL_NAME, state_dir_fd());
        listener_close(socket);
    }
    free(listeners.items);
    listeners.items = NULL;
    listeners.count = 0;
}
