/* module.c: the module that mwpool-stress loads, with the handlers of its plain calls. */
#include "module.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/util.h"

enum {
    DETACHED_LIFE_S = 120 /* even if the pool fails to kill it */
};

struct handle {
    pid_t opener;
};

static struct witness *witness;
static uint32_t worker_number;
static const struct mw_module *fault_module;

struct witness_slot *call_slot(const struct call *call)
{
    static struct witness_slot spare;
    struct witness_slot *slot = witness_slot(witness, call->serial);

    return slot->serial == call->serial ? slot : &spare;
}

struct witness_hop *call_hop(const struct call *call)
{
    return &call_slot(call)->hops[call->hop % WITNESS_HOPS];
}

struct witness_hop *call_next_hop(const struct call *call)
{
    return &call_slot(call)->hops[(call->hop + 1) % WITNESS_HOPS];
}

void call_record_run(struct call *call, bool exposed)
{
    struct witness_hop *record = call_hop(call);

    if (call_slot(call)->serial != call->serial) {
        witness->stray_serial = call->serial;
        return;
    }
    call->plan = call_slot(call)->plan;
    /* The count comes last, so that a kill never leaves a run with no worker. */
    if (record->runs == 0)
        record->first_worker = worker_number;
    if (record->items_sent > 0) {
        record->rerun_after_item = true;
        record->items_sent = 0;
    }
    record->last_worker = worker_number;
    if (exposed)
        record->exposed = true;
    record->runs++;
    if (!witness_worker(witness, worker_number)->served)
        witness_worker(witness, worker_number)->served = true;
}

bool call_begin(struct mw_request *request, struct call *call, bool exposed)
{
    uint64_t argument, serial, hop;
    msgpack_object_bin padding;

    if (!MW_ARGS(request, MW_ARG(argument), MW_ARG(serial), MW_ARG(hop), MW_ARG(padding)))
        return false;
    *call = (struct call){request, argument, serial, hop, padding};
    call_record_run(call, exposed);
    return true;
}

struct call *call_begin_deferred(struct mw_request *request)
{
    struct call *call = malloc(sizeof(*call));

    if (call == NULL)
        mw_fail(request, "no_memory", "out of memory");
    else if (call_begin(request, call, true))
        return call;
    free(call);
    return NULL;
}

void call_fail_as_planned(const struct call *call)
{
    MW_FAIL(call->request, .type = "planned", .message = "the plan says so",
            .data = mw_int((int64_t)call->serial));
}

static void finish(const struct call *call)
{
    mw_return(call->request, CALL_RESULT(call));
}

static void stress_work(struct mw_request *request)
{
    struct call call;

    if (!call_begin(request, &call, false))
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
    struct call *call = call_begin_deferred(request);

    if (call == NULL)
        return;
    ev_timer_init(&call->timer, on_timer, (double)call->argument / 1e6, 0);
    call->timer.data = call;
    ev_timer_start(mw_loop(), &call->timer);
}

/* ---- Nested calls. The argument is a route: below its top bit, one bit for each further hop. */

static bool next_is_batch(const struct call *call)
{
    return call->plan.last_hop_is_batch && call->argument >> 1 <= 1;
}

static const char *next_method(const struct call *call)
{
    if (next_is_batch(call))
        return call->argument & 1 ? "stress.batch_defer" : "stress.batch";
    return call->argument & 1 ? "stress.relay" : "stress.nest";
}

/* `params` must outlast the result. */
static msgpack_object wrap_for_next(const struct call *call, const msgpack_object *params)
{
    return next_is_batch(call) ? mw_array(params, 1) : *params;
}

bool call_hear(const struct call *call, const struct mw_answer *answer)
{
    struct witness_hop *next = call_next_hop(call);

    next->code = (uint8_t)mw_answer_code(answer);
    next->started = mw_answer_started(answer);
    next->answers++;
    if (mw_answer_code(answer) != MW_OK)
        mw_fail(call->request, "nested", "%s", mw_answer_message(answer));
    return mw_answer_code(answer) == MW_OK;
}

static void pass_on(const struct call *call, const struct mw_answer *answer)
{
    if (call_hear(call, answer))
        mw_pass_on(call->request, answer);
}

static void stress_nest(struct mw_request *request)
{
    struct call call;

    if (!call_begin(request, &call, false))
        return;
    if (call.argument <= 1) {
        finish(&call);
        return;
    }

    const msgpack_object params = NEXT_PARAMS(&call, call.argument >> 1);
    struct mw_answer *answer =
        mw_call(request, next_method(&call), wrap_for_next(&call, &params), NULL);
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
    struct call *call = call_begin_deferred(request);

    if (call == NULL)
        return;

    const msgpack_object params = NEXT_PARAMS(call, call->argument >> 1);
    if (call->argument <= 1)
        finish(call);
    else if (mw_call_start(request, next_method(call), wrap_for_next(call, &params), NULL,
                           on_relayed, call, NULL) == MW_OK)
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

    if (!call_begin(request, &call, false))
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

    if (!call_begin(request, &call, true))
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

void call_end_worker(struct mw_request *request, uint8_t ending)
{
    const char *name = ending == END_HANGS ? "fault.block" : "fault.crash";

    witness_worker(witness, worker_number)->harm |= HARM_FAULT;
    if (ending == END_HANGS)
        MW_DESCRIBE(request, .timeout_ms = FAULT_TIMEOUT_MS);
    for (const struct mw_method *fault = fault_module->methods; fault->name != NULL; fault++) {
        if (strcmp(fault->name, name) == 0)
            fault->handler(request);
    }
}

/* ---- For site_app.py, which runs in the same worker, and calls these from any thread ---- */

MW_PUBLIC void stress_site_run(uint64_t serial, bool exposed);
MW_PUBLIC void stress_site_harm(bool costs_others);

void stress_site_run(uint64_t serial, bool exposed)
{
    call_record_run(&(struct call){.serial = serial}, exposed);
}

void stress_site_harm(bool costs_others)
{
    witness_worker(witness, worker_number)->harm |= costs_others ? HARM_FAULT : HARM_CLOSE;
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
    fault_module = faults;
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

static bool add_methods(const struct mw_method *method)
{
    while (method->name != NULL && mw_add_method(method, sizeof(*method)))
        method++;
    return method->name == NULL;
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
    return witness != MAP_FAILED && !is_broken("fail_to_load") && add_faults(faults) &&
           add_methods(stream_methods) && add_methods(batch_methods);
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
