/* wsgi.c: take a request through a WSGI application: call it, send what it gives, and close that.
 * Runs in a worker, on its main thread or on those of mwpool._web.threads. */
#include "wsgi.h"

static PyObject *application;
static PyObject *new_memory_file, *open_file; /* io.BytesIO and io.open */
static PyObject *close_name;
static PyObject *enqueue, *overdue; /* of mwpool._web.threads */

/* Whether all its chunks exist already, so that to wait for the last holds none back. */
static bool is_ready(PyObject *iterator)
{
    return Py_TYPE(iterator) == &PyListIter_Type || Py_TYPE(iterator) == &PyTupleIter_Type;
}

/* Small chunks go together. What is left in `gathered` has not been sent. */
static bool gather(struct response *response, struct buf *gathered, struct span chunk)
{
    if (gathered->size > 0 && gathered->size + chunk.size > WEB_PIECE_MAX) {
        if (!response_send(response, buf_span(gathered)))
            return false;
        buf_clear(gathered);
    }
    if (chunk.size > WEB_PIECE_MAX)
        return response_send(response, chunk);
    buf_append(gathered, chunk.data, chunk.size);
    return !gathered->failed || PyErr_NoMemory() != NULL;
}

static bool send_ready(struct response *response, PyObject *source, bool has_work_left)
{
    PyObject *chunks = PySequence_Tuple(source);
    const Py_ssize_t count = chunks != NULL ? Py_SIZE(chunks) : 0;
    struct buf gathered = {0};
    struct span chunk = {0};
    bool works = chunks != NULL;

    for (Py_ssize_t i = 0; works && i < count; i++)
        works = response_read_chunk(PyTuple_GetItem(chunks, i), &chunk) &&
                (count == 1 || gather(response, &gathered, chunk));
    works = works &&
            response_send_last(response, count == 1 ? chunk : buf_span(&gathered), has_work_left);
    buf_release(&gathered);
    Py_XDECREF(chunks);
    return works;
}

/* After the last byte of its Content-Length it is still asked for more, so that a generator runs to
 * its end; but it is stopped if it gives any. */
static bool send_each(struct response *response, PyObject *iterator, bool has_work_left)
{
    PyObject *next = NULL;

    while ((next = PyIter_Next(iterator)) != NULL) {
        const bool was_whole = response->stage == RESPONSE_WHOLE;
        struct span chunk = {0};
        const bool works = response_read_chunk(next, &chunk) &&
                           (chunk.size == 0 || response_send(response, chunk));

        Py_DECREF(next);
        if (!works || response->stage == RESPONSE_ABANDONED)
            return works;
        if (chunk.size == 0 && mw_cancelled(response->request)) {
            response->stage = RESPONSE_ABANDONED;
            return true;
        }
        if (chunk.size > 0 && response->stage == RESPONSE_WHOLE &&
            (was_whole || response->bytes_owed != 0))
            return true;
    }
    return PyErr_Occurred() == NULL &&
           response_send_last(response, (struct span){0}, has_work_left);
}

static bool send_all(struct response *response, PyObject *iterable, bool has_work_left)
{
    if (iterable == Py_None) {
        PyErr_SetString(PyExc_TypeError, "the application returned None, not an iterable of bytes");
        return false;
    }
    if (PyList_CheckExact(iterable))
        return send_ready(response, iterable, has_work_left);

    PyObject *iterator = PyObject_GetIter(iterable);
    const bool works =
        iterator != NULL && (is_ready(iterator) ? send_ready(response, iterator, has_work_left)
                                                : send_each(response, iterator, has_work_left));
    Py_XDECREF(iterator);
    return works;
}

/* Calls `close`. If that fails after `exception`, whose reference it takes, both are told. */
static PyObject *close_after(PyObject *close, PyObject *exception)
{
    PyObject *done = PyObject_CallObject(close, NULL);

    if (done != NULL) {
        Py_DECREF(done);
        return exception;
    }

    PyObject *later = host_take_exception();
    if (exception != NULL && exception != later)
        PyException_SetContext(later, exception);
    else
        Py_XDECREF(exception);
    return later;
}

/* A client's leaving is no failure, though `write` has to raise to stop the application. */
static PyObject *take_failure(const struct response *response)
{
    if (response->stage != RESPONSE_ABANDONED || !PyErr_ExceptionMatches(PyExc_BrokenPipeError))
        return host_take_exception();
    PyErr_Clear();
    return NULL;
}

/* Returns the exception that the request fails with, or NULL. */
static PyObject *run_application(struct response *response, PyObject *variables)
{
    PyObject *iterable = PyObject_CallFunctionObjArgs(application, variables, response, NULL);
    PyObject *close = NULL;

    if (iterable == NULL)
        return take_failure(response);
    if (!PyList_CheckExact(iterable) && (close = PyObject_GetAttr(iterable, close_name)) == NULL)
        PyErr_Clear(); /* it need have none */

    PyObject *exception =
        send_all(response, iterable, close != NULL) ? NULL : take_failure(response);
    if (close != NULL)
        exception = close_after(close, exception);
    Py_XDECREF(close);
    Py_DECREF(iterable);
    return exception;
}

static PyObject *open_input(const struct web_request *request)
{
    const struct span path = request->parts[WEB_BODY_FILE], body = request->body;

    if (path.size > 0)
        return PyObject_CallFunction(open_file, "y#s", path.data, (Py_ssize_t)path.size, "rb");
    if (body.size > 0)
        return PyObject_CallFunction(new_memory_file, "y#", body.data, (Py_ssize_t)body.size);
    return PyObject_CallObject(new_memory_file, NULL);
}

static void serve(struct mw_request *handle)
{
    struct web_request request;

    if (!site_read_request(handle, &request))
        return;

    const bool has_file = request.parts[WEB_BODY_FILE].size > 0;
    PyObject *input = open_input(&request);
    PyObject *variables = input != NULL ? environ_create(&request, input) : NULL;
    struct response *response =
        variables != NULL ? response_create(handle, span_is(request.parts[WEB_METHOD], "HEAD"))
                          : NULL;

    if (response != NULL) {
        response_end(response, run_application(response, variables));
    } else if (input == NULL && mw_cancelled(handle)) { /* the file went with its client */
        PyErr_Clear();
        MW_FAIL(handle, .code = MW_CANCELLED, .message = "the client has gone");
    } else {
        report_failure(handle, FAILED_RUNNING, host_take_exception(), NULL);
    }
    /* A cycle that holds the environ must not keep a large file on the disk. */
    if (input != NULL && has_file)
        host_settle(PyObject_CallMethodObjArgs(input, close_name, NULL));
    Py_XDECREF((PyObject *)response);
    Py_XDECREF(variables);
    Py_XDECREF(input);
}

static void handle_here(struct mw_request *request)
{
    serve_set_running(request);
    serve(request);
    serve_set_running(NULL);
}

static void on_cancel(void *context UNUSED, struct mw_request *request)
{
    if (mw_service_ending(request) == MW_ENDING_OVERDUE)
        host_settle(PyObject_CallFunction(overdue, "N", PyLong_FromVoidPtr(request)));
}

static void handle_on_thread(struct mw_request *request)
{
    mw_on_cancel(request, on_cancel, NULL);

    PyObject *done = PyObject_CallFunction(enqueue, "N", PyLong_FromVoidPtr(request));
    if (done == NULL)
        report_failure(request, FAILED_RUNNING, host_take_exception(), NULL);
    Py_XDECREF(done);
}

static PyObject *serve_wsgi(PyObject *self UNUSED, PyObject *handle)
{
    serve(PyLong_AsVoidPtr(handle));
    Py_RETURN_NONE;
}

static PyObject *add_wsgi(PyObject *self UNUSED, PyObject *args)
{
    PyObject *constants = NULL;
    unsigned threads = 0;

    if (!PyArg_ParseTuple(args, "OO!OO|IOO", &application, &PyDict_Type, &constants,
                          &new_memory_file, &open_file, &threads, &enqueue, &overdue) ||
        host_keep(args) == NULL || (close_name = PyUnicode_InternFromString("close")) == NULL ||
        !environ_init(constants) || !response_init())
        return NULL;
    host_serve_plainly();
    return site_add_method(threads > 0 ? handle_on_thread : handle_here, threads > 0, threads);
}

PyMethodDef wsgi_functions[] = {
    {"add_wsgi", add_wsgi, METH_VARARGS, NULL},
    {"serve_wsgi", serve_wsgi, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};
