/* setup.c: make what a server needs to start. */
#include "setup.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/paths.h"
#include "mix.h"
#include "scenario.h"

struct setup setup;

/* The socket stays bound and never listens. The server can share the port, and the kernel gives it
 * to nobody else, even between two servers. */
static uint16_t reserve_port(void)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof(address);
    const int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), on = 1;

    if (fd < 0 || bind(fd, (struct sockaddr *)&address, size) < 0 ||
        setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) < 0 ||
        getsockname(fd, (struct sockaddr *)&address, &size) < 0)
        run_abort(STATUS_USAGE, "cannot reserve a port on loopback: %s", strerror(errno));
    return ntohs(address.sin_port);
}

struct endpoint setup_endpoint(const char *text)
{
    struct endpoint endpoint;
    struct endpoint_text why;

    if (!endpoint_parse(text, setup.folder, &endpoint, &why))
        run_abort(STATUS_USAGE, "%s", why.text);
    if (!endpoint_is_file(&endpoint))
        endpoint.port = reserve_port();
    return endpoint;
}

static void name_endpoints(void)
{
    static const char *const names[LISTENER_COUNT] = {
        [LISTENER_UNIX] = "unix:stream.sock",
        [LISTENER_TCP] = "tcp://127.0.0.1:0",
        [LISTENER_ZMQ_IPC] = "zmq+ipc://zeromq.sock",
        [LISTENER_ZMQ_TCP] = "zmq+tcp://127.0.0.1:0",
        [LISTENER_CONTROL] = "unix:state/control.sock",
    };

    for (int i = 0; i < LISTENER_COUNT; i++)
        setup.endpoints[i] = setup_endpoint(names[i]);
}

/* Memory, not a file on disk, whose write-back would stall the handlers. */
static void make_witness(void)
{
    const int fd = memfd_create("mwpool-stress-witness", MFD_CLOEXEC);
    void *memory = MAP_FAILED;

    if (fd >= 0 && ftruncate(fd, sizeof(struct witness)) == 0)
        memory = mmap(NULL, sizeof(struct witness), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

    char *path = xasprintf("/proc/%d/fd/%d", (int)getpid(), fd), *faults = paths_module("fault");
    if (memory == MAP_FAILED || setenv("MWPOOL_STRESS_WITNESS", path, 1) < 0 ||
        setenv("MWPOOL_STRESS_FAULTS", faults, 1) < 0)
        run_abort(STATUS_USAGE, "cannot make the witness: %s", strerror(errno));
    run.witness = memory;
    free(path);
    free(faults);
}

void setup_create(void)
{
    const char *base = paths_temporary();
    char *folder = paths_join(base, "mwpool-stress.XXXXXX");

    if (!paths_init())
        run_abort(STATUS_USAGE, "cannot find this program in /proc: %s", strerror(errno));
    if (mkdtemp(folder) == NULL)
        run_abort(STATUS_USAGE, "cannot make a folder in %s: %s", base, strerror(errno));
    setup.folder = folder;
    setup.settings_path = paths_join(folder, "settings.yaml");
    setup.log_path = paths_join(folder, "server.log");
    name_endpoints();
    make_witness();
}

static json_t *pool_settings(void)
{
    const double timeout = clock_seconds(run.options.timeout_ns);
    char *module = paths_module("stress");
    json_t *methods = json_object();

    for (const struct method *method = mix_faults; method->name != NULL; method++) {
        if (method->fault == FAULT_HANGS)
            json_object_set_new(methods, method->name,
                                json_pack("{sf}", "timeout", clock_seconds(FAULT_TIMEOUT)));
    }

    json_t *pool = json_pack("{s[s] si sf sf sf si s{si} so}", "modules", module, "workers",
                             (int)run.options.workers, "timeout", timeout, "boot_timeout", timeout,
                             "close_timeout", timeout, "retries", RETRIES, "config", "edition",
                             (int)setup.edition, "methods", methods);
    free(module);
    return pool;
}

/* As JSON, which is YAML too. A reload may be reading the file, so it is replaced whole. */
void setup_write_settings(void)
{
    setup.edition++;

    json_t *pool = pool_settings(), *listen = json_array();
    json_t *server = json_pack("{ss sf so s{so}}", "state_dir", "state", "router_timeout",
                               clock_seconds(run.options.timeout_ns * 2 / 3), "listen", listen,
                               "pools", "default", pool);
    char *draft = xasprintf("%s.new", setup.settings_path);

    for (int i = 0; i < LISTENER_CONTROL; i++)
        json_array_append_new(listen, json_string(endpoint_format(&setup.endpoints[i]).text));
    if (run.options.scenario->configure != NULL)
        run.options.scenario->configure(server, pool);
    json_object_set_new(server, "shutdown_timeout",
                        json_real(clock_seconds(run.shutdown_timeout_ns)));
    json_object_set_new(server, "send_timeout", json_real(clock_seconds(run.send_timeout_ns)));
    json_object_set_new(pool, "queue_timeout", json_real(clock_seconds(run.queue_timeout_ns)));
    json_object_set_new(pool, "queue_limit", json_integer(run.queue_limit));
    if (json_dump_file(server, draft, JSON_INDENT(2) | JSON_REAL_PRECISION(12)) < 0 ||
        rename(draft, setup.settings_path) < 0)
        run_abort(STATUS_USAGE, "cannot write %s: %s", setup.settings_path, strerror(errno));
    json_decref(server);
    free(draft);
}

void setup_remove(void)
{
    if (setup.folder != NULL && !paths_remove_tree(setup.folder))
        fprintf(stderr, "mwpool-stress: cannot remove its folder: %s\n", strerror(errno));
}
