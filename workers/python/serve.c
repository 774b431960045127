/* serve.c: a Python worker's main loop, and the way from a request to its function. The runtime's
 * loop is the only one that sleeps. Where there are coroutines, asyncio gets a turn between its
 * turns, so a plain function never runs inside asyncio and pays nothing for it. */
#include <ev.h>

#include "base/alloc.h"
#include "native.h"

/* A method's context. */
struct served {
    PyObject *function;
    bool is_batched; /* it takes the batch's handle, and decodes each member for itself */
};

static struct mw_request *running; /* whose function is being called */
static bool has_served;            /* since the working directory was last put back */

/* The worker's mwpool._worker.loop.Loop, if it has one. */
static struct {
    PyObject *turn, *start, *launch, *cancel, *pause; /* its methods */
    PyObject *tasks; /* a dict, of the requests that it has in flight */
    ev_io selector;
    bool readable;
    bool paused; /* it has been told to, and has not been used since */
} coroutines = {.paused = true};

/* A plain function's stream, which keeps the worker between its steps. */
static struct {
    struct mw_request *request;
    PyObject *steps, *context; /* see mwpool._worker.streams.Steps */
    unsigned long thread;
} stream;

/* Before code that must find no asyncio loop running. */
static void pause_coroutines(void)
{
    if (!coroutines.paused)
        host_settle(PyObject_CallObject(coroutines.pause, NULL));
    coroutines.paused = true;
}

static bool is_between_requests(void)
{
    return stream.request == NULL &&
           (coroutines.tasks == NULL || PyDict_Size(coroutines.tasks) == 0);
}

static void report_call(struct mw_request *request, PyObject *function, PyObject *args,
                        PyObject *keywords)
{
    PyObject *exception = host_take_exception();
    PyObject *call = PyTuple_Pack(3, function, args, keywords != NULL ? keywords : Py_None);

    PyErr_Clear(); /* it serves only to word the answer */
    report_failure(request, FAILED_RUNNING, exception, call);
    Py_XDECREF(call);
}

/* The function's result; or NULL, and the request has been answered. */
static PyObject *call_function(struct mw_request *request)
{
    const struct mw_service_request facts = mw_service_read(request);
    const struct served *served = facts.context;
    PyObject *function = served->function;
    PyObject *args = NULL;
    PyObject *keywords = NULL;

    if (served->is_batched)
        args = Py_BuildValue("(N)", PyLong_FromVoidPtr(request));
    if (served->is_batched ? args == NULL : !codec_decode_arguments(&facts, &args, &keywords)) {
        report_failure(request, FAILED_DECODING, host_take_exception(), NULL);
        return NULL;
    }
    running = request;
    PyObject *result = PyObject_Call(function, args, keywords);
    running = NULL;
    if (result == NULL)
        report_call(request, function, args, keywords);
    Py_DECREF(args);
    Py_XDECREF(keywords);
    return result;
}

static void on_room(void *context, struct mw_request *request);

/* With the pending exception, if there is one. */
static void end_stream(struct mw_request *request)
{
    if (PyErr_Occurred() != NULL)
        report_failure(request, FAILED_RUNNING, host_take_exception(), NULL);
    else
        request_answer(request, Py_None);
    stream.request = NULL;
    Py_CLEAR(stream.steps);
    Py_CLEAR(stream.context);
    has_served = true;
}

/* A request that cannot wait for room has ended, which its next step finds. */
static void take_step(struct mw_request *request)
{
    PyObject *step = NULL;

    running = request;
    while ((step = PyIter_Next(stream.steps)) != NULL) {
        Py_DECREF(step);
        if (mw_on_room(request, on_room, NULL) == MW_OK)
            break;
    }
    running = NULL;
    if (step == NULL)
        end_stream(request);
}

static void on_room(void *context UNUSED, struct mw_request *request)
{
    PyObject *kept = stream.context;

    pause_coroutines();
    Py_INCREF(kept);
    if (!context_resume(kept, request, take_step))
        end_stream(request);
    Py_DECREF(kept);
}

/* The usual results, which need not pay for asking Python whether they are streams. */
static bool is_plain_value(PyObject *result)
{
    const unsigned long kinds = Py_TPFLAGS_LONG_SUBCLASS | Py_TPFLAGS_UNICODE_SUBCLASS |
                                Py_TPFLAGS_BYTES_SUBCLASS | Py_TPFLAGS_LIST_SUBCLASS |
                                Py_TPFLAGS_TUPLE_SUBCLASS | Py_TPFLAGS_DICT_SUBCLASS;

    return result == Py_None || PyFloat_CheckExact(result) || PyCapsule_CheckExact(result) ||
           (PyType_GetFlags(Py_TYPE(result)) & kinds) != 0;
}

static void answer_or_stream(struct mw_request *request, PyObject *result)
{
    PyObject *steps =
        PyObject_CallMethod(template, "steps_of", "NO", PyLong_FromVoidPtr(request), result);

    if (steps == NULL) {
        report_failure(request, FAILED_RUNNING, host_take_exception(), NULL);
    } else if (steps == Py_None) {
        Py_DECREF(steps);
        request_answer(request, result);
    } else {
        stream.request = request;
        stream.thread = PyThread_get_thread_ident();
        stream.context = context_keep();
        stream.steps = steps;
        take_step(request);
    }
}

static void serve_plain(struct mw_request *request)
{
    PyObject *result = call_function(request);

    if (result == NULL)
        return;
    if (is_plain_value(result))
        request_answer(request, result);
    else
        answer_or_stream(request, result);
    Py_DECREF(result);
}

static void on_cancel(void *context UNUSED, struct mw_request *request)
{
    host_settle(PyObject_CallFunction(coroutines.cancel, "N", PyLong_FromVoidPtr(request)));
}

static void serve_coroutine(struct mw_request *request)
{
    PyObject *awaitable = call_function(request);

    if (awaitable == NULL)
        return;
    mw_on_cancel(request, on_cancel, NULL);
    coroutines.paused = false;

    PyObject *done =
        PyObject_CallFunction(coroutines.start, "NN", PyLong_FromVoidPtr(request), awaitable);
    if (done == NULL && PyErr_ExceptionMatches(PyExc_MemoryError))
        report_failure(request, FAILED_RUNNING, host_take_exception(), NULL);
    else
        host_settle(done);
}

static void serve_isolated(struct mw_request *request, void (*serve)(struct mw_request *request))
{
    if (is_between_requests())
        directory_restore();
    has_served = true;
    context_serve(request, serve);
}

static void handle_plain(struct mw_request *request)
{
    pause_coroutines();
    serve_isolated(request, serve_plain);
}

static void handle_coroutine(struct mw_request *request)
{
    serve_isolated(request, serve_coroutine);
}

void serve_on_loop(struct mw_request *request, void (*serve)(struct mw_request *request))
{
    coroutines.paused = false;
    serve_isolated(request, serve);
}

PyObject *serve_launch(PyObject *handle, PyObject *coroutine)
{
    return PyObject_CallFunctionObjArgs(coroutines.launch, handle, coroutine, NULL);
}

/* A decorator's plain wrapper may run the coroutine on a loop of its own. */
static void handle_wrapped_coroutine(struct mw_request *request)
{
    pause_coroutines();
    handle_coroutine(request);
}

/* Returns how long asyncio can wait for its next turn; negative if without limit. */
static int64_t turn_coroutines(void)
{
    PyObject *readable = coroutines.readable ? Py_True : Py_False;

    coroutines.readable = coroutines.paused = false;
    PyObject *delay = PyObject_CallFunctionObjArgs(coroutines.turn, readable, NULL);
    int64_t delay_ns = delay != NULL ? PyLong_AsLongLong(delay) : 0;

    if (delay == NULL)
        report_if_out_of_memory(PyErr_Occurred());
    host_settle(delay);
    return delay_ns;
}

static bool turn(void)
{
    static int64_t timeout_ns;

    if (!mw_host_turn(timeout_ns))
        return false;
    if (PyErr_CheckSignals() != 0)
        host_settle(NULL);
    timeout_ns = coroutines.turn != NULL ? turn_coroutines() : -1;
    if (has_served && is_between_requests()) {
        has_served = false;
        directory_restore();
    }
    return true;
}

void serve_run(void)
{
    if (!context_init()) {
        host_settle(NULL);
        return;
    }
    directory_remember();
    report_reserve_memory();
    context_loop(turn);
    directory_release();
    pause_coroutines();
    if (coroutines.turn != NULL)
        ev_io_stop(mw_loop(), &coroutines.selector);
}

static void on_selector(struct ev_loop *loop UNUSED, ev_io *watcher UNUSED, int events UNUSED)
{
    coroutines.readable = true;
}

static PyObject *attach_loop(PyObject *self UNUSED, PyObject *args)
{
    int fd = -1;

    if (!PyArg_ParseTuple(args, "iO!OOOOO", &fd, &PyDict_Type, &coroutines.tasks, &coroutines.turn,
                          &coroutines.start, &coroutines.launch, &coroutines.cancel,
                          &coroutines.pause) ||
        host_keep(args) == NULL)
        return NULL;
    ev_io_init(&coroutines.selector, on_selector, fd, EV_READ);
    ev_io_start(mw_loop(), &coroutines.selector);
    Py_RETURN_NONE;
}

static PyObject *add_method(PyObject *self UNUSED, PyObject *args)
{
    struct mw_method method = {.typed_ = true, .marks_streams_ = true};
    PyObject *function = NULL;
    int deferred = 0;
    int runs_code = 0;
    int idempotent = 0;
    long long timeout_ms = 0;
    long long stall_timeout_ms = 0;
    long long kill_on_cancel_ms = 0;
    int streams = 0;
    int is_batched = 0;
    long long batch_wait_us = 0;
    Py_ssize_t schema_size = 0;

    if (!PyArg_ParseTuple(args, "sOypppILLLppILy#", &method.name, &function, &method.doc, &deferred,
                          &runs_code, &idempotent, &method.max_in_flight, &timeout_ms,
                          &stall_timeout_ms, &kill_on_cancel_ms, &streams, &is_batched,
                          &method.batch, &batch_wait_us, &method.schema_.ptr, &schema_size) ||
        host_keep(function) == NULL)
        return NULL;
    method.context = xmemdup(&(struct served){function, is_batched}, sizeof(struct served));
    method.handler = handle_plain;
    if (deferred)
        method.handler = runs_code ? handle_wrapped_coroutine : handle_coroutine;
    method.deferred = deferred;
    method.idempotent = idempotent;
    method.timeout_ms = timeout_ms;
    method.stall_timeout_ms = stall_timeout_ms;
    method.kill_on_cancel_ms = kill_on_cancel_ms;
    method.streams = streams;
    method.batch_wait_us = batch_wait_us;
    method.schema_.size = (uint32_t)schema_size;
    if (!mw_add_method(&method, sizeof(method)))
        return PyErr_Format(PyExc_ValueError, "%s", mw_last_error());
    Py_RETURN_NONE;
}

void serve_set_running(struct mw_request *request)
{
    running = request;
}

/* Between a stream's steps its threads go on working for it, but the main one runs other code. */
static PyObject *running_request(PyObject *self UNUSED, PyObject *none UNUSED)
{
    if (stream.request != NULL && PyThread_get_thread_ident() != stream.thread)
        return PyLong_FromVoidPtr(stream.request);
    return PyLong_FromVoidPtr(running);
}

PyMethodDef serve_functions[] = {
    {"add_method", add_method, METH_VARARGS, NULL},
    {"attach_loop", attach_loop, METH_VARARGS, NULL},
    {"directory_changed", directory_changed, METH_NOARGS, NULL},
    {"running", running_request, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};
