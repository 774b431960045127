/* listener.c: bind or adopt one listening socket, and look after its file. Runs in the supervisor.
 */
#include "supervisor/listener.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <sys/stat.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "base/fd.h"

#define BACKLOG 4096

/* A peer that has vanished without a word is found within two minutes. */
#define KEEPALIVE_IDLE_SECONDS 60
#define KEEPALIVE_GAP_SECONDS 10
#define KEEPALIVE_PROBES 6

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

static bool bind_tcp(struct listener_socket *listener, const struct endpoint_address *address,
                     bool dual_stack)
{
    int fd = listener->fd = make_socket(address);
    bool six = address->storage.ss_family == AF_INET6;
    struct endpoint_address bound;

    if (fd < 0 || !fd_set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1) || !tune_tcp(fd) ||
        (six && !fd_set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, !dual_stack)) ||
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

static const char *open_tcp(struct listener_socket *listener,
                            const struct endpoint_addresses *addresses, bool dual_stack)
{
    for (size_t i = 0; i < addresses->count; i++) {
        if (bind_tcp(listener, &addresses->items[i], dual_stack))
            return NULL;
        /* A port in use must not send us to another address, where no client would look. */
        if (errno != EAFNOSUPPORT && errno != EADDRNOTAVAIL)
            break;
    }
    return strerror(errno);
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
static const char *open_file(struct listener_socket *listener, const struct config_listener *config,
                             const struct endpoint_address *address, const struct config_user *user)
{
    const char *path = config->endpoint.path;
    const char *obstacle = clear_path(path, address);
    struct stat stat;

    if (obstacle != NULL)
        return obstacle;
    listener->fd = make_socket(address);
    if (listener->fd < 0)
        return strerror(errno);

    mode_t usual_mask = umask(0777);
    umask(config->has_mode ? ~config->mode & 0777 : usual_mask);
    bool bound = bind(listener->fd, sockaddr_of(address), address->size) == 0;
    umask(usual_mask);
    listener->usual_mode = ~usual_mask & 0777;
    if (!bound || lstat(path, &stat) < 0)
        return strerror(errno);
    listener->inode = stat.st_ino;

    bool gives_away = user != NULL && user->name != NULL && geteuid() == 0;
    gid_t group = gives_away && config->group == CONFIG_NO_GROUP ? user->gid : config->group;
    if (group != CONFIG_NO_GROUP && lchown(path, gives_away ? user->uid : (uid_t)-1, group) < 0)
        return "its file cannot be given to that group";
    return listen(listener->fd, BACKLOG) == 0 ? NULL : strerror(errno);
}

const char *listener_bind(struct listener_socket *listener, const struct config_listener *config,
                          const struct config_user *user)
{
    static struct endpoint_text why;
    struct endpoint_addresses addresses;

    if (!endpoint_resolve(&config->endpoint, &addresses, &why))
        return why.text;
    if (endpoint_is_file(&config->endpoint))
        return open_file(listener, config, &addresses.items[0], user);
    return open_tcp(listener, &addresses, config->site.dual_stack);
}

const char *listener_adopt(struct listener_socket *listener, const struct config_listener *config,
                           int fd)
{
    struct endpoint_address address;

    listener->fd = fd;
    if (sd_is_socket(fd, AF_UNSPEC, SOCK_STREAM, 1) <= 0 || !read_address(fd, &address))
        return "it is no listening stream socket; use ListenStream= and Accept=no";
    listener->tcp = address.storage.ss_family == AF_INET || address.storage.ss_family == AF_INET6;
    if (address.storage.ss_family != AF_UNIX && !endpoint_address_is_loopback(&address) &&
        !config->has_auth && config->web == NULL)
        return "other machines can reach it, so it must name its `auth`";
    if (fcntl(fd, F_SETFL, O_NONBLOCK) < 0 || fcntl(fd, F_SETFD, FD_CLOEXEC) < 0 ||
        (listener->tcp && !tune_tcp(fd)))
        return strerror(errno);
    return NULL;
}

/* Whether the socket file that we made is still at its path. */
static bool has_file(const struct listener_socket *listener, struct stat *stat)
{
    return listener->inode != 0 && lstat(listener->endpoint.path, stat) == 0 &&
           stat->st_ino == listener->inode;
}

/* What the settings neither name now nor named before is left as somebody may have set it. */
bool listener_update_file(const struct listener_socket *listener,
                          const struct config_listener *last, const struct config_listener *next)
{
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

void listener_close(struct listener_socket *listener)
{
    const char *path = listener->endpoint.path;
    struct stat stat;

    if (has_file(listener, &stat) && unlink(path) < 0)
        log_warning("cannot remove the socket %s: %s", path, strerror(errno));
    fd_close(&listener->fd);
}
