/* host.c: make this interpreter a template, by passing the runtime's events to Python. Runs in the
 * template and its workers. The main thread holds the GIL except while the runtime sleeps. */
#include <errno.h>

#include "native.h"

PyObject *template;

static PyThreadState *saved_thread;
static _Thread_local bool is_main_thread;
static bool serves_plainly;
static PyObject *kept; /* a list */

PyObject *host_keep(PyObject *object)
{
    return object != NULL && PyList_Append(kept, object) == 0 ? object : NULL;
}

PyObject *host_take_exception(void)
{
    PyObject *type = NULL;
    PyObject *exception = NULL;
    PyObject *traceback = NULL;

    PyErr_Fetch(&type, &exception, &traceback);
    PyErr_NormalizeException(&type, &exception, &traceback);
    PyException_SetTraceback(exception, traceback != NULL ? traceback : Py_None);
    Py_XDECREF(type);
    Py_XDECREF(traceback);
    return exception;
}

bool host_settle(PyObject *result)
{
    if (result != NULL) {
        Py_DECREF(result);
        return true;
    }
    result = PyObject_CallMethod(template, "uncaught", "N", host_take_exception());
    if (result == NULL)
        PyErr_WriteUnraisable(template);
    Py_XDECREF(result);
    return false;
}

/* Like host_settle, for a step of the boot, which an exception fails. */
static bool boot_step(PyObject *result)
{
    if (result != NULL)
        return host_settle(result);
    PyObject *why = PyObject_CallMethod(template, "boot_failure", "N", host_take_exception());
    mw_boot_error("%s", why != NULL ? PyBytes_AsString(why) : "Python raised an exception");
    host_settle(why);
    return false;
}

static bool on_prepare(int source_fd)
{
    return boot_step(codec_init(mw_setting("max_message").via.u64)
                         ? PyObject_CallMethod(template, "prepare", "i", source_fd)
                         : NULL);
}

static bool on_load(bool may_fork)
{
    return boot_step(PyObject_CallMethod(template, "load", "O", may_fork ? Py_True : Py_False));
}

static void on_origin(bool is_thread, long number, char *place, size_t size)
{
    PyObject *text =
        PyObject_CallMethod(template, "origin", "Ol", is_thread ? Py_True : Py_False, number);

    if (text != NULL)
        (void)snprintf(place, size, "%s", PyBytes_AsString(text));
    host_settle(text);
}

static struct mw_host_traits on_load_traits(void)
{
    PyObject *traits = PyObject_CallMethod(template, "load_traits", NULL);
    int read_index = 0;
    int saves_at_exit = 0;

    if (traits != NULL && !PyArg_ParseTuple(traits, "pp", &read_index, &saves_at_exit))
        Py_CLEAR(traits);
    host_settle(traits);
    return (struct mw_host_traits){read_index, saves_at_exit};
}

static bool on_find_change(char *path, size_t size)
{
    PyObject *text = PyObject_CallMethod(template, "find_change", NULL);

    (void)snprintf(path, size, "%s", text != NULL ? PyBytes_AsString(text) : "a file");
    host_settle(text);
    return path[0] != '\0';
}

static void on_discard(void)
{
    host_settle(PyObject_CallMethod(template, "discard", NULL));
}

static void on_preloaded(void)
{
    host_settle(PyObject_CallMethod(template, "preloaded", NULL));
}

static pid_t on_fork(void)
{
    PyObject *result = PyObject_CallMethod(template, "fork", NULL);
    long pid = result != NULL ? PyLong_AsLong(result) : -EAGAIN;

    host_settle(result);
    if (pid >= 0)
        return (pid_t)pid;
    errno = (int)-pid;
    return -1;
}

static bool on_forked(void)
{
    return boot_step(PyObject_CallMethod(template, "forked", NULL));
}

static bool on_set_variable(const char *name, const char *value)
{
    return boot_step(PyObject_CallMethod(template, "set_variable", "yy", name, value));
}

static void on_finish(void)
{
    host_settle(PyObject_CallMethod(template, "finish", NULL));
}

static void on_arm_stacks(int signal_number, int fd)
{
    host_settle(PyObject_CallMethod(template, "arm_stacks", "ii", signal_number, fd));
}

static void on_notes(void)
{
    PyObject *text = PyObject_CallMethod(template, "notes", NULL);

    if (text != NULL)
        mw_host_note(PyBytes_AsString(text), (size_t)Py_SIZE(text));
    host_settle(text);
}

static void on_release(void)
{
    saved_thread = PyEval_SaveThread();
}

static void on_acquire(void)
{
    PyEval_RestoreThread(saved_thread);
}

PyThreadState *host_begin_wait(void)
{
    return is_main_thread ? NULL : PyEval_SaveThread();
}

void host_end_wait(PyThreadState *thread)
{
    if (thread != NULL)
        PyEval_RestoreThread(thread);
}

void host_serve_plainly(void)
{
    serves_plainly = true;
}

static void on_serve(void)
{
    if (!serves_plainly) {
        serve_run();
        return;
    }
    report_reserve_memory();
    tasks_run();
}

static PyObject *run_host(const struct mw_host *host, PyObject *module)
{
    Py_INCREF(module);
    template = module;
    is_main_thread = true;
    return PyLong_FromLong(mw_host_main(host, 0, NULL));
}

static PyObject *run(PyObject *self UNUSED, PyObject *module)
{
    static const struct mw_host host = {
        .prepare = on_prepare,
        .load = on_load,
        .origin = on_origin,
        .load_traits = on_load_traits,
        .find_change = on_find_change,
        .discard = on_discard,
        .preloaded = on_preloaded,
        .fork = on_fork,
        .forked = on_forked,
        .set_variable = on_set_variable,
        .arm_stacks = on_arm_stacks,
        .notes = on_notes,
        .serve = on_serve,
        .finish = on_finish,
        .release = on_release,
        .acquire = on_acquire,
    };

    return run_host(&host, module);
}

/* An executor's template holds none of its user's code, and its values are only pickles. */
static PyObject *run_tasks(PyObject *self UNUSED, PyObject *module)
{
    static const struct mw_host host = {
        .load = on_load,
        .fork = on_fork,
        .forked = on_forked,
        .set_variable = on_set_variable,
        .arm_stacks = on_arm_stacks,
        .serve = tasks_run,
        .release = on_release,
        .acquire = on_acquire,
    };

    return run_host(&host, module);
}

/* `functions` is the pair that opens and closes it. */
static void *open_resource(void *functions)
{
    return boot_step(PyObject_CallObject(PyTuple_GetItem(functions, 0), NULL)) ? functions : NULL;
}

static void close_resource(void *functions, void *context UNUSED)
{
    host_settle(PyObject_CallObject(PyTuple_GetItem(functions, 1), NULL));
}

static PyObject *add_resource(PyObject *self UNUSED, PyObject *args)
{
    struct mw_resource resource = {.open = open_resource, .close = close_resource};
    PyObject *opener = NULL;
    PyObject *closer = NULL;
    int shared = 0;

    if (!PyArg_ParseTuple(args, "sOOp", &resource.name, &opener, &closer, &shared))
        return NULL;

    PyObject *functions = PyTuple_Pack(2, opener, closer);
    resource.context = host_keep(functions);
    Py_XDECREF(functions);
    if (resource.context == NULL)
        return NULL;
    resource.shared = shared;
    if (!mw_add_resource(&resource, sizeof(resource)))
        return PyErr_Format(PyExc_ValueError, "%s", mw_last_error());
    Py_RETURN_NONE;
}

static PyObject *setting(PyObject *self UNUSED, PyObject *args)
{
    const char *name = NULL;

    if (!PyArg_ParseTuple(args, "s", &name))
        return NULL;
    msgpack_object value = mw_setting(name);
    return codec_decode_object(&value);
}

static PyObject *set_hooks(PyObject *self UNUSED, PyObject *args)
{
    PyObject *encode = NULL;
    PyObject *decode = NULL;

    if (!PyArg_ParseTuple(args, "OO", &encode, &decode) || host_keep(args) == NULL)
        return NULL;
    codec_set_hooks(encode, decode);
    Py_RETURN_NONE;
}

static PyObject *is_stray(PyObject *self UNUSED, PyObject *none UNUSED)
{
    return PyBool_FromLong(mw_host_is_stray());
}

static PyObject *step(PyObject *self UNUSED, PyObject *args)
{
    const char *text = NULL;

    if (!PyArg_ParseTuple(args, "y", &text))
        return NULL;
    mw_host_step(text);
    Py_RETURN_NONE;
}

static PyObject *take_time(PyObject *self UNUSED, PyObject *none UNUSED)
{
    mw_host_take_time();
    Py_RETURN_NONE;
}

static PyObject *let_go(PyObject *self UNUSED, PyObject *none UNUSED)
{
    codec_set_hooks(Py_None, Py_None);
    if (PyList_SetSlice(kept, 0, PY_SSIZE_T_MAX, NULL) != 0)
        return NULL;
    Py_RETURN_NONE;
}

PyMethodDef host_functions[] = {
    {"run", run, METH_O, NULL},
    {"run_tasks", run_tasks, METH_O, NULL},
    {"add_resource", add_resource, METH_VARARGS, NULL},
    {"setting", setting, METH_VARARGS, NULL},
    {"set_hooks", set_hooks, METH_VARARGS, NULL},
    {"is_stray", is_stray, METH_NOARGS, NULL},
    {"step", step, METH_VARARGS, NULL},
    {"take_time", take_time, METH_NOARGS, NULL},
    {"let_go", let_go, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};

MW_PUBLIC PyObject *PyInit__native(void);

PyObject *PyInit__native(void)
{
    static PyModuleDef definition = {
        .m_base = PyModuleDef_HEAD_INIT,
        .m_name = "mwpool._worker._native",
        .m_size = -1,
        .m_methods = host_functions,
    };

    kept = PyList_New(0);

    PyObject *module = kept != NULL ? PyModule_Create(&definition) : NULL;
    codec_set_hooks(Py_None, Py_None);
    if (module != NULL &&
        (PyModule_AddFunctions(module, serve_functions) != 0 ||
         PyModule_AddFunctions(module, request_functions) != 0 ||
         PyModule_AddFunctions(module, call_functions) != 0 ||
         PyModule_AddFunctions(module, stream_functions) != 0 ||
         PyModule_AddFunctions(module, stuck_functions) != 0 ||
         PyModule_AddFunctions(module, event_functions) != 0 ||
         PyModule_AddFunctions(module, asgi_functions) != 0 || !exchange_add_type(module) ||
         PyModule_AddFunctions(module, wsgi_functions) != 0 ||
         PyModule_AddFunctions(module, task_functions) != 0))
        Py_CLEAR(module);
    return module;
}
