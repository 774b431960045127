/* module.c: the handlers that mwpool-stress calls, each of which first records its run in the
 * witness. Runs in the workers of the runner's own pool. */
#include <dlfcn.h>
#include <errno.h>
#include <ev.h>
#include <fcntl.h>
#include <mwpool/worker.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/util.h"
#include "witness.h"

enum {
    DETACHED_LIFE_S = 120 /* even if the pool fails to kill it */
};

struct call {
    struct mw_request *request;
    uint64_t argument, serial, hop;
    msgpack_object_bin padding;
    ev_timer timer;
};

struct handle {
    pid_t opener;
};

static struct witness *witness;
static uint32_t worker_number;

/* Reads the arguments and records the run. False if the request has been refused. */
static bool begin(struct mw_request *request, struct call *call, bool exposed)
{
    uint64_t argument, serial, hop;
    msgpack_object_bin padding;

    if (!MW_ARGS(request, MW_ARG(argument), MW_ARG(serial), MW_ARG(hop), MW_ARG(padding)))
        return false;
    *call = (struct call){request, argument, serial, hop % WITNESS_HOPS, padding};

    struct witness_slot *slot = witness_slot(witness, serial);
    struct witness_hop *record = &slot->hops[call->hop];
    if (slot->serial != serial) {
        witness->stray_serial = serial;
        return true;
    }
    /* The count comes last, so that a kill never leaves a run with no worker. */
    if (record->runs == 0)
        record->first_worker = worker_number;
    record->last_worker = worker_number;
    record->exposed = exposed;
    record->runs++;
    if (!witness_worker(witness, worker_number)->served)
        witness_worker(witness, worker_number)->served = true;
    return true;
}

static void finish(const struct call *call)
{
    mw_return(call->request, MW_ARRAY(mw_int((int64_t)call->serial),
                                      mw_bytes(call->padding.ptr, call->padding.size)));
}

/* For a deferred handler: the call, on the heap. NULL if the request has been answered. */
static struct call *begin_deferred(struct mw_request *request)
{
    struct call *call = malloc(sizeof(*call));

    if (call == NULL)
        mw_fail(request, "no_memory", "out of memory");
    else if (begin(request, call, true))
        return call;
    free(call);
    return NULL;
}

static void stress_work(struct mw_request *request)
{
    struct call call;

    if (!begin(request, &call, false))
        return;
    if (call.argument > 0)
        usleep((useconds_t)call.argument);
    finish(&call);
}

static void on_timer(struct ev_loop *loop UNUSED, ev_timer *timer, int events UNUSED)
{
    finish(timer->data);
    free(timer->data);
}

static void stress_defer(struct mw_request *request)
{
    struct call *call = begin_deferred(request);

    if (call == NULL)
        return;
    ev_timer_init(&call->timer, on_timer, (double)call->argument / 1e6, 0);
    call->timer.data = call;
    ev_timer_start(mw_loop(), &call->timer);
}

/* ---- Nested calls. The argument is a route: below its top bit, one bit for each further hop. */

static const char *next_method(const struct call *call)
{
    return call->argument & 1 ? "stress.relay" : "stress.nest";
}

#define NEXT_PARAMS(call)                                                                          \
    MW_ARRAY(mw_int((int64_t)((call)->argument >> 1)), mw_int((int64_t)(call)->serial),            \
             mw_int((int64_t)(call)->hop + 1),                                                     \
             mw_bytes((call)->padding.ptr, (call)->padding.size))

static void pass_on(const struct call *call, const struct mw_answer *answer)
{
    struct witness_slot *slot = witness_slot(witness, call->serial);
    struct witness_hop *next = &slot->hops[(call->hop + 1) % WITNESS_HOPS];

    if (slot->serial == call->serial) {
        next->code = (uint8_t)mw_answer_code(answer);
        next->started = mw_answer_started(answer);
        next->answers++;
    }
    if (mw_answer_code(answer) == MW_OK)
        mw_pass_on(call->request, answer);
    else
        mw_fail(call->request, "nested", "%s", mw_answer_message(answer));
}

static void stress_nest(struct mw_request *request)
{
    struct call call;

    if (!begin(request, &call, false))
        return;
    if (call.argument <= 1) {
        finish(&call);
        return;
    }

    struct mw_answer *answer = mw_call(request, next_method(&call), NEXT_PARAMS(&call), NULL);
    pass_on(&call, answer);
    mw_answer_free(answer);
}

static void on_relayed(void *call, const struct mw_answer *answer)
{
    pass_on(call, answer);
    free(call);
}

static void stress_relay(struct mw_request *request)
{
    struct call *call = begin_deferred(request);

    if (call == NULL)
        return;
    if (call->argument <= 1)
        finish(call);
    else if (mw_call_start(request, next_method(call), NEXT_PARAMS(call), NULL, on_relayed, call,
                           NULL) == MW_OK)
        return;
    else
        mw_fail(request, "no_call", "%s", mw_last_error());
    free(call);
}

/* ---- Forks ---- */

static bool owns_resource(void)
{
    const struct handle *handle = mw_resource("stress.handle");

    return handle != NULL && handle->opener == getpid();
}

/* In the forked child. It comes back only for FORK_RETURN. */
static void run_child(const struct call *call)
{
    switch ((enum fork_action)call->argument) {
    case FORK_USE_RESOURCE:
        _exit(owns_resource() ? EXIT_SUCCESS : EXIT_FAILURE);
    case FORK_TRY_TO_ANSWER:
        _exit(mw_return(call->request, mw_nil()) == MW_DENIED ? EXIT_SUCCESS : EXIT_FAILURE);
    case FORK_RETURN:
        return;
    case FORK_EXEC:
        execl("/bin/true", "true", NULL);
        _exit(EXIT_FAILURE);
    case FORK_DETACH:
        if (setsid() >= 0 && fork() == 0)
            sleep(DETACHED_LIFE_S);
    }
    _exit(EXIT_SUCCESS);
}

static void stress_fork(struct mw_request *request)
{
    struct call call;
    int status = 0;

    if (!begin(request, &call, false))
        return;

    pid_t child = fork();
    if (child == 0)
        run_child(&call);
    else if (child < 0 || waitpid(child, &status, 0) < 0)
        mw_fail(request, "fork", "cannot fork and wait: %s", strerror(errno));
    else if (status != 0 && !(call.argument == FORK_RETURN && WIFEXITED(status)))
        mw_fail(request, "fork", "the child of action %d ended with wait status %d",
                (int)call.argument, status);
    else if (!owns_resource())
        mw_fail(request, "fork", "the worker has another process's resource");
    else
        finish(&call);
}

/* ---- The module `fault`, behind a wrapper that says which worker is about to suffer ---- */

static enum harm harm_of(const char *name)
{
    if (strcmp(name, "fault.scribble") == 0)
        return HARM_SCRIBBLE;
    if (strcmp(name, "fault.leak") == 0 || strcmp(name, "fault.forget") == 0 ||
        strcmp(name, "fault.hang_on_close") == 0)
        return HARM_CLOSE;
    return HARM_FAULT;
}

static void stress_fault(struct mw_request *request)
{
    const struct mw_method *fault = mw_context(request);
    const enum harm harm = harm_of(fault->name);
    struct call call;

    if (!begin(request, &call, true))
        return;
    witness_worker(witness, worker_number)->harm |= (uint8_t)harm;
    if (harm == HARM_SCRIBBLE) {
        witness->scribbled_ns = clock_now_ns();
        witness->scribbles++;
    }
    if (strcmp(fault->name, "fault.hang_on_close") == 0)
        mw_retire();
    fault->handler(request);
}

static bool add_faults(const char *path)
{
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    const struct mw_module *faults = library != NULL ? dlsym(library, "mw_module") : NULL;
    bool ok = true;

    if (faults == NULL) {
        mw_boot_error("%s", dlerror());
        return false;
    }
    for (const struct mw_method *fault = faults->methods; ok && fault->name != NULL; fault++) {
        struct mw_method wrapped = *fault;

        wrapped.handler = stress_fault;
        wrapped.context = (void *)fault;
        ok = mw_add_method(&wrapped, sizeof(wrapped));
    }
    for (const struct mw_resource *each = faults->resources; ok && each->name != NULL; each++)
        ok = mw_add_resource(each, sizeof(*each));
    return ok;
}

/* ---- Loading ---- */

static bool is_broken(const char *stage)
{
    if (mw_member(mw_setting("config"), stage).type == MSGPACK_OBJECT_NIL)
        return false;
    mw_boot_error("the settings say %s", stage);
    return true;
}

static void *open_handle(void *context)
{
    struct handle *handle = context;

    if (is_broken("fail_to_open"))
        return NULL;
    handle->opener = getpid();
    if (worker_number == 0) { /* else this is a handler's child */
        worker_number = ++witness->worker_count;
        *witness_worker(witness, worker_number) = (struct witness_worker){
            .pid = handle->opener,
            .edition = (uint32_t)mw_member(mw_setting("config"), "edition").via.u64,
        };
    }
    return handle;
}

static void close_handle(void *opened, void *context UNUSED)
{
    const struct handle *handle = opened;
    struct witness_worker *worker = witness_worker(witness, worker_number);

    if (handle->opener != getpid())
        witness->foreign_closes++;
    else if (worker->pid == handle->opener)
        worker->closes++;
}

static bool load(void)
{
    const char *path = getenv("MWPOOL_STRESS_WITNESS"), *faults = getenv("MWPOOL_STRESS_FAULTS");

    if (path == NULL || faults == NULL) {
        mw_boot_error("this module is only for the pools that mwpool-stress starts");
        return false;
    }

    int fd = open(path, O_RDWR | O_CLOEXEC);
    witness = fd < 0 ? MAP_FAILED
                     : mmap(NULL, sizeof(*witness), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (witness == MAP_FAILED)
        mw_boot_error("cannot map %s: %s", path, strerror(errno));
    if (fd >= 0)
        close(fd);
    return witness != MAP_FAILED && !is_broken("fail_to_load") && add_faults(faults);
}

static struct handle the_handle;

static const struct mw_method methods[] = {
    {"stress.work", stress_work, "Holds its worker for some microseconds."},
    {"stress.again", stress_work, "The same, and idempotent.", .idempotent = true},
    {"stress.defer", stress_defer, "Answers from a timer.", .deferred = true},
    {"stress.defer_again", stress_defer, "The same, and idempotent.", .deferred = true,
     .idempotent = true},
    {"stress.nest", stress_nest, "Calls the next hop, and blocks."},
    {"stress.relay", stress_relay, "Calls the next hop, and returns.", .deferred = true},
    {"stress.fork", stress_fork, "Forks a child that does as the argument says."},
    {NULL},
};

static const struct mw_resource resources[] = {
    {"stress.handle", open_handle, close_handle, &the_handle},
    {NULL},
};

MW_MODULE(.methods = methods, .resources = resources, .load = load);
