/* tasks.c: an executor's worker's main loop, and its one method. Unlike handlers, tasks share one
 * context and one working directory, as under the standard executor. Runs in a worker. */
#include "base/clock.h"
#include "native.h"

static PyObject *run_task; /* Worker.run, in mwpool/_executor/worker.py */
static struct mw_request *running;

/* Worker.run answers for all that a task can do, so this is for a lack of memory or descriptors. */
static void answer_without_python(struct mw_request *request)
{
    PyObject *exception = host_take_exception();
    PyObject *text = PyUnicode_FromFormat("the worker could not answer: %A", exception);
    PyObject *bytes = text != NULL ? PyUnicode_AsUTF8String(text) : NULL;

    PyErr_Clear();
    MW_FAIL(request,
            .message = bytes != NULL ? PyBytes_AsString(bytes) : "the worker is out of memory");
    mw_retire();
    Py_XDECREF(bytes);
    Py_XDECREF(text);
    Py_DECREF(exception);
}

/* A verdict may be on its way for a task that has ended at its limit or after it. That must find
 * no other task here. The time is read once the answer is out, since the router then sees no delay
 * that we do not. */
static void give_answer(struct mw_request *request, msgpack_object answer, bool has_limit)
{
    const struct mw_info *facts = has_limit ? mw_info(request) : NULL;
    int64_t deadline_ns = facts != NULL ? facts->deadline_ns : NEVER;

    mw_return(request, answer);
    if (facts != NULL && clock_now_ns() >= deadline_ns)
        mw_retire();
}

static void handle_task(struct mw_request *request)
{
    int64_t ticket = 0;
    int64_t timeout_ms = 0;
    int64_t shipment = 0;
    msgpack_object_bin call = {0};

    if (!MW_ARGS(request, MW_ARG(ticket), MW_ARG(timeout_ms), MW_ARG(shipment), MW_ARG(call)))
        return;
    running = request;

    PyObject *answer = PyObject_CallFunction(run_task, "LLLy#", (long long)ticket,
                                             (long long)timeout_ms, (long long)shipment,
                                             call.size > 0 ? call.ptr : "", (Py_ssize_t)call.size);
    int outcome = 0;
    const char *pickle = NULL;
    Py_ssize_t size = 0;

    running = NULL;
    if (answer != NULL && PyArg_ParseTuple(answer, "iy#", &outcome, &pickle, &size))
        give_answer(request, MW_ARRAY(mw_int(outcome), mw_bytes(pickle, (size_t)size)),
                    timeout_ms > 0);
    else
        answer_without_python(request);
    Py_XDECREF(answer);
}

void tasks_run(void)
{
    while (mw_host_turn(-1)) {
        if (PyErr_CheckSignals() != 0)
            host_settle(NULL);
    }
}

static PyObject *add_task_method(PyObject *self UNUSED, PyObject *function)
{
    static const struct mw_method method = {
        .name = "task", .handler = handle_task, .idempotent = true}; /* if there are `retries` */

    run_task = host_keep(function);
    if (run_task == NULL)
        return NULL;
    if (!mw_add_method(&method, sizeof(method)))
        return PyErr_Format(PyExc_ValueError, "%s", mw_last_error());
    Py_RETURN_NONE;
}

static PyObject *limit_task(PyObject *self UNUSED, PyObject *timeout_ms)
{
    struct mw_description description = {.size = sizeof(description),
                                         .timeout_ms = PyLong_AsLongLong(timeout_ms)};

    if (PyErr_Occurred() != NULL)
        return NULL;
    if (mw_describe(running, &description) != MW_OK)
        return PyErr_Format(PyExc_RuntimeError, "cannot set the timeout: %s", mw_last_error());
    Py_RETURN_NONE;
}

static PyObject *forbid_retry(PyObject *self UNUSED, PyObject *none UNUSED)
{
    if (MW_DESCRIBE(running, .not_idempotent = true) != MW_OK)
        return PyErr_Format(PyExc_RuntimeError, "cannot forbid a retry: %s", mw_last_error());
    Py_RETURN_NONE;
}

PyMethodDef task_functions[] = {
    {"add_task_method", add_task_method, METH_O, NULL},
    {"forbid_retry", forbid_retry, METH_NOARGS, NULL},
    {"limit_task", limit_task, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};
