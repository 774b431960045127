/* held.c: resources that note each open and close in the file "journal", for
 * tests/worker/test_resources.py. The pool's config makes it misbehave:
 *
 *   fail: NAME        that resource does not open
 *   peer: PORT        the resource "second" is a connection to this port
 *   early_port: PORT  a connection is made while loading
 *   thread: true      a thread started while loading holds a lock, which "first" then wants */
#include <arpa/inet.h>
#include <fcntl.h>
#include <mwpool/worker.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

struct handle {
    pid_t opener;
    int fd;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static sem_t locked;
static struct handle handles[3];
static char names[][8] = {"shared", "first", "second"};

static msgpack_object config(const char *key)
{
    return mw_member(mw_setting("config"), key);
}

static void journal(const char *what, const char *name)
{
    int fd = open("journal", O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);

    dprintf(fd, "%d %s %s\n", getpid(), what, name);
    close(fd);
}

static int connect_to(msgpack_object port)
{
    struct sockaddr_in address = {AF_INET, htons((uint16_t)port.via.u64), {htonl(INADDR_LOOPBACK)}};
    int fd = port.type == MSGPACK_OBJECT_NIL ? -1 : socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);

    if (fd >= 0 && connect(fd, (struct sockaddr *)&address, sizeof(address)) != 0)
        abort();
    return fd;
}

static void *open_one(void *name)
{
    struct handle *handle = &handles[name == names[0] ? 0 : name == names[1] ? 1 : 2];
    msgpack_object fail = config("fail");

    if (fail.type == MSGPACK_OBJECT_STR &&
        strncmp(name, fail.via.str.ptr, fail.via.str.size) == 0) {
        mw_boot_error("the disk is on fire");
        return NULL;
    }
    if (name == names[1]) {
        pthread_mutex_lock(&lock);
        pthread_mutex_unlock(&lock);
    }
    *handle = (struct handle){getpid(), name == names[2] ? connect_to(config("peer")) : -1};
    journal("open", name);
    return handle;
}

static void close_one(void *opened, void *name)
{
    const struct handle *handle = opened;

    if (handle->fd >= 0)
        close(handle->fd);
    journal("close", name);
}

static pid_t opener_of(const char *name)
{
    return ((const struct handle *)mw_resource(name))->opener;
}

static void openers(struct mw_request *request)
{
    mw_return(request,
              MW_ARRAY(mw_int(getpid()), mw_int(opener_of("shared")), mw_int(opener_of("first"))));
}

/* Sends a number to the peer, and answers what comes back. */
static void ask_peer(struct mw_request *request)
{
    const struct handle *second = mw_resource("second");
    int64_t number, echo = 0;

    if (!MW_ARGS(request, MW_ARG(number)))
        return;
    if (send(second->fd, &number, sizeof(number), 0) < 0 ||
        recv(second->fd, &echo, sizeof(echo), MSG_WAITALL) < 0)
        echo = -1;
    mw_return(request, mw_int(echo));
}

/* The child uses both kinds of resource and exits normally: [its pid, its status]. */
static void forks(struct mw_request *request)
{
    pid_t shared_opener = opener_of("shared"), child = fork();
    int status = -1;

    if (child == 0)
        exit(opener_of("first") != getpid() || opener_of("shared") != shared_opener);
    waitpid(child, &status, 0);
    mw_return(request, MW_ARRAY(mw_int(child), mw_int(status)));
}

static void *hold_lock(void *context)
{
    pthread_mutex_lock(&lock);
    sem_post(&locked);
    for (;;)
        pause();
    return context;
}

static void start_thread(void)
{
    pthread_t thread;

    sem_init(&locked, 0, 0);
    if (pthread_create(&thread, NULL, hold_lock, NULL) != 0)
        abort();
    pthread_setname_np(thread, "lock-holder");
    pthread_detach(thread);
    sem_wait(&locked);
}

static void leak(struct mw_request *request)
{
    msgpack_object port;

    if (!MW_ARGS(request, MW_ARG(port)))
        return;
    start_thread();
    mw_return(request, MW_ARRAY(mw_int(connect_to(port)), mw_int(open("journal", O_RDONLY))));
}

static void retire(struct mw_request *request)
{
    mw_retire();
    mw_return(request, mw_int(getpid()));
}

static bool load(void)
{
    journal("load", "code");
    connect_to(config("early_port"));
    if (config("thread").type != MSGPACK_OBJECT_NIL)
        start_thread();
    return true;
}

static void draining(void)
{
    journal("drain", "code");
}

static const struct mw_method methods[] = {
    {"held.openers", openers}, {"held.ask_peer", ask_peer}, {"held.fork", forks},
    {"held.leak", leak},       {"held.retire", retire},     {NULL},
};

static const struct mw_resource resources[] = {
    {"first", open_one, close_one, names[1]},
    {"shared", open_one, close_one, names[0], .shared = true},
    {"second", open_one, close_one, names[2]},
    {NULL},
};

MW_MODULE(.methods = methods, .resources = resources, .load = load, .draining = draining);
