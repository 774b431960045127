/* event.c: let Python code fire events and receive them. Runs in a worker. */
#include "native.h"

static PyObject *fire(PyObject *self UNUSED, PyObject *args)
{
    const char *tag = NULL;
    PyObject *data = NULL;
    struct buf encoded;

    if (!PyArg_ParseTuple(args, "sO:fire", &tag, &data) || !codec_encode(data, &encoded))
        return NULL;
    enum mw_code code = mw_fire(tag, mw_encoded(encoded.data, encoded.size));
    codec_release(&encoded);
    if (code == MW_OK || code == MW_OVERLOADED)
        return PyBool_FromLong(code == MW_OK);
    return request_outcome(code);
}

/* The tag, the encoded data and the number missed. */
static PyObject *event_to_tuple(const struct mw_event *event)
{
    size_t size = 0;
    const char *data = mw_event_data_bytes(event, &size);

    return Py_BuildValue("sy#K", mw_event_tag(event), data != NULL ? data : "", (Py_ssize_t)size,
                         (unsigned long long)mw_event_missed(event));
}

static void on_event(void *callback, const struct mw_event *event)
{
    PyObject *args = event_to_tuple(event);

    host_settle(args != NULL ? PyObject_CallObject(callback, args) : NULL);
    Py_XDECREF(args);
}

/* The callback is borrowed: its owner keeps it until it has unsubscribed. */
static PyObject *subscribe(PyObject *self UNUSED, PyObject *args)
{
    const char *glob = NULL;
    PyObject *callback = NULL;
    uint64_t number = 0;

    if (!PyArg_ParseTuple(args, "sO:subscribe", &glob, &callback))
        return NULL;
    enum mw_code code =
        mw_service_subscribe_typed(glob, callback != Py_None ? on_event : NULL, callback, &number);
    return code == MW_OK ? PyLong_FromUnsignedLongLong(number) : request_outcome(code);
}

static PyObject *unsubscribe(PyObject *self UNUSED, PyObject *number)
{
    return request_outcome(mw_unsubscribe(PyLong_AsUnsignedLongLong(number)));
}

static PyObject *next_event(PyObject *self UNUSED, PyObject *args)
{
    struct mw_request *request = NULL;
    unsigned long long number = 0;
    long long timeout_ms = 0;
    struct mw_event *event = NULL;

    if (!PyArg_ParseTuple(args, "O&KL", request_from_int, &request, &number, &timeout_ms))
        return NULL;

    PyThreadState *thread = host_begin_wait();
    const enum mw_code code = mw_next_event(request, number, timeout_ms, &event);
    host_end_wait(thread);

    PyObject *outcome = code == MW_OK ? event_to_tuple(event) : request_outcome(code);
    mw_event_free(event);
    return outcome;
}

PyMethodDef event_functions[] = {
    {"fire", fire, METH_VARARGS, NULL},
    {"subscribe", subscribe, METH_VARARGS, NULL},
    {"unsubscribe", unsubscribe, METH_O, NULL},
    {"next_event", next_event, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
