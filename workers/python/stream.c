/* stream.c: let Python code send a stream's items, and wait for room. Runs in a worker. */
#include "native.h"

static PyObject *send_item(PyObject *self UNUSED, PyObject *args)
{
    struct mw_request *request = NULL;
    PyObject *item = NULL;
    struct buf encoded;

    if (!PyArg_ParseTuple(args, "O&O", request_from_int, &request, &item))
        return NULL;
    if (mw_host_is_stray())
        return PyObject_CallMethod(template, "ending", "i", 0);
    if (!codec_encode(item, &encoded))
        return NULL;

    enum mw_code code = mw_yield(request, mw_encoded(encoded.data, encoded.size));
    codec_release(&encoded);
    return code == MW_OK ? PyBool_FromLong(mw_has_room(request)) : request_outcome(code);
}

static void on_room(void *context UNUSED, struct mw_request *request)
{
    host_settle(PyObject_CallMethod(template, "room_came", "N", PyLong_FromVoidPtr(request)));
}

static PyObject *await_room(PyObject *self UNUSED, PyObject *handle)
{
    return PyBool_FromLong(mw_on_room(PyLong_AsVoidPtr(handle), on_room, NULL) == MW_OK);
}

static PyObject *mark_stream(PyObject *self UNUSED, PyObject *handle)
{
    (void)mw_has_room(PyLong_AsVoidPtr(handle)); /* to ask is what marks it */
    Py_RETURN_NONE;
}

static PyObject *ignore_cancel(PyObject *self UNUSED, PyObject *handle)
{
    struct mw_request *request = PyLong_AsVoidPtr(handle);

    if (mw_info(request) != NULL)
        mw_on_cancel(request, NULL, NULL);
    Py_RETURN_NONE;
}

PyMethodDef stream_functions[] = {
    {"send", send_item, METH_VARARGS, NULL},
    {"await_room", await_room, METH_O, NULL},
    {"mark_stream", mark_stream, METH_O, NULL},
    {"ignore_cancel", ignore_cancel, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};
