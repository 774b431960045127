/* asgi.c: make each request of an ASGI application a task. Runs in a worker. */
#include "asgi.h"

/* See mwpool/_web/asgi.py. */
static PyObject *application, *http_type, *websocket_type, *run, *part;

/* False, perhaps with an exception, if the request is not to be served. */
static bool open_body(PyObject *exchange, struct span path)
{
    if (path.size == 0)
        return true;

    PyObject *opened =
        PyObject_CallMethod(exchange, "read_from", "y#", path.data, (Py_ssize_t)path.size);
    const bool is_open = opened == Py_True;

    Py_XDECREF(opened);
    return is_open;
}

static void launch(PyObject *exchange, PyObject *handle, PyObject *scope)
{
    PyObject *serving =
        PyObject_CallFunctionObjArgs(run, exchange, handle, application, scope, NULL);
    PyObject *task = serving != NULL ? serve_launch(handle, serving) : NULL;

    if (task != NULL && task != Py_None)
        Py_XDECREF(PyObject_CallMethod(exchange, "go_on", "O", task));
    Py_XDECREF(task);
    Py_XDECREF(serving);
}

static void serve(struct mw_request *request)
{
    struct web_request web;

    if (!site_read_request(request, &web))
        return;

    PyObject *type = (web.flags & WEB_WEBSOCKET) != 0 ? websocket_type : http_type;
    PyObject *handle = PyLong_FromVoidPtr(request);
    PyObject *scope = handle != NULL ? scope_of(&web) : NULL;
    PyObject *exchange = scope != NULL ? exchange_create(type, request, &web) : NULL;

    if (exchange != NULL && open_body(exchange, web.parts[WEB_BODY_FILE]))
        launch(exchange, handle, scope);
    if (PyErr_Occurred() != NULL)
        report_failure(request, FAILED_RUNNING, host_take_exception(), NULL);
    Py_XDECREF(exchange);
    Py_XDECREF(scope);
    Py_XDECREF(handle);
}

static void handle_request(struct mw_request *request)
{
    serve_on_loop(request, serve);
}

static void on_parting(void)
{
    host_settle(PyObject_CallObject(part, NULL));
}

static PyObject *add_asgi(PyObject *self UNUSED, PyObject *args)
{
    PyObject *state = NULL;
    PyObject *notice_change = NULL;

    if (!PyArg_ParseTuple(args, "OO!OOOOO", &application, &PyDict_Type, &state, &http_type,
                          &websocket_type, &run, &notice_change, &part) ||
        host_keep(args) == NULL || !scope_init(state) || !exchange_init(notice_change))
        return NULL;
    mw_service_on_parting(on_parting);
    return site_add_method(handle_request, true, 0);
}

PyMethodDef asgi_functions[] = {
    {"add_asgi", add_asgi, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
