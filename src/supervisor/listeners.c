/* listeners.c: bind, hand over and close the listening sockets. Runs in the supervisor, which owns
 * them and their files. */
#include "supervisor/listeners.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/text.h"
#include "supervisor/children/router_child.h"

#define BACKLOG 4096

/* A peer that has vanished without a word is found within two minutes. */
#define KEEPALIVE_IDLE_SECONDS 60
#define KEEPALIVE_GAP_SECONDS 10
#define KEEPALIVE_PROBES 6

struct listener {
    const struct config_listener *config;
    struct endpoint endpoint; /* with the port that the kernel chose */
    int fd;
    bool tcp;
    ino_t inode;       /* of the socket file that we made, or 0 */
    mode_t usual_mode; /* of that file, where the settings give none */
};

static struct {
    struct listener *items;
    size_t count;
    struct config_listener control;
} listeners;

static struct listener *add(const struct config_listener *config)
{
    listeners.items = xreallocarray(listeners.items, listeners.count + 1, sizeof(struct listener));
    listeners.items[listeners.count] = (struct listener){config, config->endpoint, -1};
    return &listeners.items[listeners.count++];
}

static bool fail(const struct config_listener *config, const char *why)
{
    log_error("cannot listen on %s: %s", endpoint_format(&config->endpoint).text, why);
    return false;
}

/* Accepted sockets inherit these. */
static bool tune_tcp(int fd)
{
    return fd_tune_tcp(fd, KEEPALIVE_IDLE_SECONDS, KEEPALIVE_GAP_SECONDS, KEEPALIVE_PROBES);
}

static int make_socket(const struct endpoint_address *address)
{
    return socket(address->storage.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

static const struct sockaddr *sockaddr_of(const struct endpoint_address *address)
{
    return (const struct sockaddr *)&address->storage;
}

static bool read_address(int fd, struct endpoint_address *address)
{
    *address = (struct endpoint_address){.size = sizeof(address->storage)};
    return getsockname(fd, (struct sockaddr *)&address->storage, &address->size) == 0;
}

static bool bind_tcp(struct listener *listener, const struct endpoint_address *address)
{
    int fd = listener->fd = make_socket(address);
    bool six = address->storage.ss_family == AF_INET6;
    struct endpoint_address bound;

    if (fd < 0 || !fd_set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1) || !tune_tcp(fd) ||
        (six && !fd_set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, 1)) ||
        bind(fd, sockaddr_of(address), address->size) < 0 || listen(fd, BACKLOG) < 0 ||
        !read_address(fd, &bound)) {
        fd_close(&listener->fd);
        return false;
    }
    listener->tcp = true;
    listener->endpoint.port = ntohs(six ? ((struct sockaddr_in6 *)&bound.storage)->sin6_port
                                        : ((struct sockaddr_in *)&bound.storage)->sin_port);
    return true;
}

static bool open_tcp(struct listener *listener, const struct endpoint_addresses *addresses)
{
    for (size_t i = 0; i < addresses->count; i++) {
        if (bind_tcp(listener, &addresses->items[i]))
            return true;
        /* A port in use must not send us to another address, where no client would look. */
        if (errno != EAFNOSUPPORT && errno != EADDRNOTAVAIL)
            break;
    }
    return fail(listener->config, strerror(errno));
}

/* Removes a socket file on which nobody listens. Returns NULL, or why the path cannot be used. */
static const char *clear_path(const char *path, const struct endpoint_address *address)
{
    struct stat stat;

    if (lstat(path, &stat) < 0)
        return NULL;
    if (!S_ISSOCK(stat.st_mode))
        return "the path exists and is not a socket";

    int fd = make_socket(address);
    bool answers =
        fd >= 0 && (connect(fd, sockaddr_of(address), address->size) == 0 || errno == EAGAIN);
    fd_close(&fd);
    if (answers)
        return "the socket is in use by another program";
    if (errno != ECONNREFUSED || unlink(path) < 0)
        return strerror(errno);
    log_info("removed the stale socket %s", path);
    return NULL;
}

/* The file is born with its mode, and nobody can connect before it has its owner too. */
static bool open_file(struct listener *listener, const struct endpoint_address *address,
                      const struct config_user *user)
{
    const struct config_listener *config = listener->config;
    const char *path = config->endpoint.path;
    const char *obstacle = clear_path(path, address);
    struct stat stat;

    if (obstacle != NULL)
        return fail(config, obstacle);
    listener->fd = make_socket(address);
    if (listener->fd < 0)
        return fail(config, strerror(errno));

    mode_t usual_mask = umask(0777);
    umask(config->has_mode ? ~config->mode & 0777 : usual_mask);
    bool bound = bind(listener->fd, sockaddr_of(address), address->size) == 0;
    umask(usual_mask);
    listener->usual_mode = ~usual_mask & 0777;
    if (!bound || lstat(path, &stat) < 0)
        return fail(config, strerror(errno));
    listener->inode = stat.st_ino;

    bool gives_away = user != NULL && user->name != NULL && geteuid() == 0;
    gid_t group = gives_away && config->group == CONFIG_NO_GROUP ? user->gid : config->group;
    if (group != CONFIG_NO_GROUP && lchown(path, gives_away ? user->uid : (uid_t)-1, group) < 0)
        return fail(config, "its file cannot be given to that group");
    return listen(listener->fd, BACKLOG) == 0 || fail(config, strerror(errno));
}

static bool open_bound(const struct config_listener *config, const struct config_user *user)
{
    struct endpoint_addresses addresses;
    struct endpoint_text why;

    if (!endpoint_resolve(&config->endpoint, &addresses, &why))
        return fail(config, why.text);
    if (endpoint_is_file(&config->endpoint))
        return open_file(add(config), &addresses.items[0], user);
    return open_tcp(add(config), &addresses);
}

static bool adopt(const struct config_listener *config, int fd)
{
    struct listener *listener = add(config);
    struct endpoint_address address;

    listener->fd = fd;
    if (sd_is_socket(fd, AF_UNSPEC, SOCK_STREAM, 1) <= 0 || !read_address(fd, &address))
        return fail(config, "it is no listening stream socket; use ListenStream= and Accept=no");
    listener->tcp = address.storage.ss_family == AF_INET || address.storage.ss_family == AF_INET6;
    if (address.storage.ss_family != AF_UNIX && !endpoint_address_is_loopback(&address) &&
        !config->has_auth)
        return fail(config, "other machines can reach it, so it must name its `auth`");
    if (fcntl(fd, F_SETFL, O_NONBLOCK) < 0 || (listener->tcp && !tune_tcp(fd)))
        return fail(config, strerror(errno));
    return true;
}

/* One name may stand for several sockets. Those that are taken lose their entry in `names`. */
static bool open_activated(const struct config_listener *config, char **names, int count)
{
    bool found = false;

    for (int i = 0; i < count; i++) {
        if (names[i] == NULL || strcmp(names[i], config->endpoint.path) != 0)
            continue;
        free(names[i]);
        names[i] = NULL;
        found = true;
        if (!adopt(config, SD_LISTEN_FDS_START + i))
            return false;
    }
    return found || fail(config, "systemd passed no socket with that FileDescriptorName");
}

bool listeners_open(const struct config *config)
{
    char **names = NULL;
    int count = sd_listen_fds_with_names(1, &names);
    bool opened = true;

    for (size_t i = 0; opened && i < config->listener_count; i++) {
        const struct config_listener *each = &config->listeners[i];

        if (each->endpoint.kind == ENDPOINT_NATS)
            (void)add(each); /* its bridge connects out */
        else if (each->endpoint.kind == ENDPOINT_SYSTEMD)
            opened = open_activated(each, names, count);
        else
            opened = open_bound(each, &config->user);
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
    char *text = xasprintf("unix:%s/control.sock", state_dir);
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
    return parsed && open_bound(&listeners.control, NULL);
}

void listeners_report(void)
{
    for (size_t i = 0; i < listeners.count; i++)
        if (listeners.items[i].fd >= 0)
            log_info("listening on %s", endpoint_format(&listeners.items[i].endpoint).text);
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
    spec.number = (uint32_t)(listener - listeners.items);
    text_copy(spec.endpoint, sizeof(spec.endpoint),
              span_of(endpoint_format(&listener->endpoint).text));
    spec.curve = config->auth == AUTH_CURVE;
    spec.zeromq = config_listener_is_zeromq(config);
    spec.tcp = listener->tcp;
    spec.has_own_jobs = config->endpoint.kind == ENDPOINT_NATS;
    text_copy(spec.service, sizeof(spec.service), span_of(service_of(config)));
    spec.control = config == &listeners.control;
    spec.text_errors = config->text_errors;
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
                                                   {listener->fd},
                                                   spec.service[0] == '\0'});
    buf_release(&body);
}

void listeners_send(void)
{
    for (size_t i = 0; i < listeners.count; i++)
        send_listener(&listeners.items[i]);
}

int listeners_socket(const char *name)
{
    for (size_t i = 0; name != NULL && i < listeners.count; i++) {
        const char *other = listeners.items[i].config->name;

        if (other != NULL && strcmp(other, name) == 0)
            return listeners.items[i].fd;
    }
    return -1;
}

/* Whether the socket file that we made is still at its path. */
static bool has_file(const struct listener *listener, struct stat *stat)
{
    return listener->inode != 0 && lstat(listener->endpoint.path, stat) == 0 &&
           stat->st_ino == listener->inode;
}

/* What the settings neither name now nor named before is left as somebody may have set it. */
static bool update_file(const struct listener *listener, const struct config_listener *next)
{
    const struct config_listener *last = listener->config;
    const char *path = listener->endpoint.path;
    gid_t group = next->group != CONFIG_NO_GROUP ? next->group : getegid();
    mode_t mode = next->has_mode ? next->mode : listener->usual_mode;
    bool sets_group = next->group != CONFIG_NO_GROUP || last->group != CONFIG_NO_GROUP;
    bool sets_mode = next->has_mode || last->has_mode;
    struct stat stat;

    if (!has_file(listener, &stat))
        return true;
    /* A mode that is meant for another group must not be given to this one. */
    if ((!sets_group || stat.st_gid == group || lchown(path, (uid_t)-1, group) == 0) &&
        (!sets_mode || (stat.st_mode & 0777) == mode || chmod(path, mode) == 0))
        return true;
    log_warning("cannot give %s its new group and mode: %s", path, strerror(errno));
    return false;
}

bool listeners_update(const struct config *config)
{
    bool applied = true;

    for (size_t i = 0; i < listeners.count; i++) {
        struct listener *listener = &listeners.items[i];

        if (listener->config == &listeners.control)
            continue;

        const struct config_listener *next = config_find_listener(config, listener->config->name);
        applied &= update_file(listener, next);
        listener->config = next;
    }
    return applied;
}

void listeners_close(void)
{
    for (size_t i = 0; i < listeners.count; i++) {
        struct listener *listener = &listeners.items[i];
        const char *path = listener->endpoint.path;
        struct stat stat;

        if (has_file(listener, &stat) && unlink(path) < 0)
            log_warning("cannot remove the socket %s: %s", path, strerror(errno));
        fd_close(&listener->fd);
    }
    free(listeners.items);
    listeners.items = NULL;
    listeners.count = 0;
}
