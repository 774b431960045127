/* context.c: serve each request in a contextvars.Context as the boot left it. Runs in a worker.
 *
 * Entering a new context would cost a quick request a fifth of its time, and most code sets no
 * variable. So where the boot set none, the worker's loop runs in an empty context, and requests
 * use that one for as long as it stays empty. _worker/contexts.py makes all others. */
#include "native.h"

static PyObject *new_empty; /* None if the boot has set a variable */
static PyObject *copy_boot; /* None if a bare copy will not do */
static PyObject *begin;     /* Contexts.begin */
static PyObject *run;       /* Context.run; the limited API has no other way into a context */
static PyObject *modules, *caches_module;
static PyObject *loops_context;    /* NULL if the loop has none of its own */
static PyObject *requests_context; /* of the one being served, unless that is the loop's */
static bool is_loops_context_kept;

static PyObject *call_pending_function;
static void (*pending_function)(struct mw_request *request);
static struct mw_request *pending_request;

static bool (*turn_loop)(void);
static bool is_over;

static PyObject *call_pending(PyObject *self UNUSED, PyObject *none UNUSED)
{
    pending_function(pending_request);
    Py_RETURN_NONE;
}

/* False with an exception, which there is too if `context` is NULL. */
static bool call_in(PyObject *context, void (*function)(struct mw_request *request),
                    struct mw_request *request)
{
    if (context == NULL)
        return false;
    pending_function = function;
    pending_request = request;

    PyObject *done = PyObject_CallFunctionObjArgs(run, context, call_pending_function, NULL);
    Py_XDECREF(done);
    return done != NULL;
}

static bool find(PyObject *contexts, const char *name, PyObject **out)
{
    PyObject *attribute = PyObject_GetAttrString(contexts, name);

    *out = host_keep(attribute);
    Py_XDECREF(attribute);
    return *out != NULL;
}

bool context_init(void)
{
    static PyMethodDef definition = {"serve", call_pending, METH_NOARGS, NULL};
    PyObject *contexts = PyObject_CallMethod(template, "Contexts", NULL);
    bool found = contexts != NULL && find(contexts, "new_empty", &new_empty) &&
                 find(contexts, "copy_boot", &copy_boot) && find(contexts, "begin", &begin) &&
                 find(contexts, "run", &run) && find(contexts, "caches_module", &caches_module);

    Py_XDECREF(contexts);
    modules = PyImport_GetModuleDict();
    call_pending_function = found ? PyCFunction_NewEx(&definition, NULL, NULL) : NULL;
    return call_pending_function != NULL;
}

static bool is_loops_context_empty(void)
{
    return loops_context != NULL && !is_loops_context_kept && PyObject_Size(loops_context) == 0;
}

static void turn_while_empty(struct mw_request *none UNUSED)
{
    while (!is_over && is_loops_context_empty())
        is_over = !turn_loop();
}

void context_loop(bool (*turn)(void))
{
    turn_loop = turn;
    for (bool works = new_empty != Py_None; works && !is_over;) {
        loops_context = PyObject_CallObject(new_empty, NULL);
        works = call_in(loops_context, turn_while_empty, NULL) || host_settle(NULL);
        Py_CLEAR(loops_context);
        is_loops_context_kept = false;
    }
    while (!is_over)
        is_over = !turn();
}

void context_serve(struct mw_request *request, void (*serve)(struct mw_request *request))
{
    /* Asked each time, since any request may be the one that imports Django. */
    bool is_bare = copy_boot != Py_None && PyDict_GetItemWithError(modules, caches_module) == NULL;

    if (is_bare && is_loops_context_empty()) {
        serve(request);
        return;
    }

    PyObject *context = is_bare ? PyObject_CallObject(copy_boot, NULL)
                                : PyObject_CallFunction(begin, "N", PyLong_FromVoidPtr(request));
    requests_context = context;
    if (!call_in(context, serve, request))
        report_failure(request, FAILED_RUNNING, host_take_exception(), NULL);
    Py_CLEAR(requests_context);
}

/* A copy would not do: a variable's token is good only in the context that gave it. */
PyObject *context_keep(void)
{
    PyObject *context = requests_context != NULL ? requests_context : loops_context;

    is_loops_context_kept |= context == loops_context;
    Py_INCREF(context);
    return context;
}

bool context_resume(PyObject *context, struct mw_request *request,
                    void (*serve)(struct mw_request *request))
{
    return call_in(context, serve, request);
}
