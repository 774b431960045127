/* stuck.c: let mwpool._web.stuck report a request, and say which one a thread works for when that
 * thread loses the worker. Runs in a worker. */
#include <dlfcn.h>

#include "native.h"

static PyObject *get_owner;  /* mwpool._worker.current.owner.get */
static int (*has_gil)(void); /* PyGILState_Check, which the limited API leaves out */

/* To read a context variable runs no Python code and takes no memory. The GIL is never given back,
 * since the process is about to end. */
static struct mw_request *request_of_thread(bool may_wait)
{
    if (!Py_IsInitialized() || PyGILState_GetThisThreadState() == NULL ||
        (!may_wait && (has_gil == NULL || !has_gil())))
        return NULL;
    (void)PyGILState_Ensure();
    PyErr_Clear();

    PyObject *handle = PyObject_CallObject(get_owner, NULL);
    return handle != NULL ? PyLong_AsVoidPtr(handle) : NULL;
}

static PyObject *watch_threads(PyObject *self UNUSED, PyObject *function)
{
    void *symbol = dlsym(RTLD_DEFAULT, "PyGILState_Check");

    Py_INCREF(function);
    get_owner = function;
    memcpy((void *)&has_gil, (const void *)&symbol, sizeof(has_gil));
    mw_service_on_thread_fault(request_of_thread);
    Py_RETURN_NONE;
}

static PyObject *report_stuck(PyObject *self UNUSED, PyObject *args)
{
    struct mw_request *request = NULL;
    int in_thread = 0;
    const char *stack = NULL;

    if (!PyArg_ParseTuple(args, "O&py", request_from_int, &request, &in_thread, &stack))
        return NULL;
    mw_service_report_stuck(request, in_thread, stack);
    Py_RETURN_NONE;
}

PyMethodDef stuck_functions[] = {
    {"report_stuck", report_stuck, METH_VARARGS, NULL},
    {"watch_threads", watch_threads, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};
