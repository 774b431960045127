/* call.c: let Python code call other methods. Runs in a worker. */
#include "native.h"

/* Whether it failed, and the encoded error or result. Decoding is left to the caller, in whose
 * code a hook's exception belongs. */
static PyObject *answer_to_tuple(const struct mw_answer *answer)
{
    bool failed = mw_answer_code(answer) != MW_OK;
    size_t size = 0;
    const char *bytes =
        failed ? mw_answer_error_bytes(answer, &size) : mw_answer_result_bytes(answer, &size);

    return Py_BuildValue("Oy#", failed ? Py_True : Py_False, bytes, (Py_ssize_t)size);
}

static void on_answer(void *callback, const struct mw_answer *answer)
{
    host_settle(PyObject_CallFunction(callback, "(N)", answer_to_tuple(answer)));
    Py_DECREF(callback);
}

static PyObject *call_blocking(struct mw_request *parent, const char *method, msgpack_object params,
                               const struct mw_call_options *options)
{
    struct mw_answer *answer = mw_call(parent, method, params, options);
    PyObject *outcome = answer_to_tuple(answer);

    mw_answer_free(answer);
    return outcome;
}

static PyObject *call_deferred(struct mw_request *parent, const char *method, msgpack_object params,
                               const struct mw_call_options *options, PyObject *callback)
{
    uint64_t number = 0;
    enum mw_code code =
        mw_call_start(parent, method, params, options, on_answer, callback, &number);

    if (code != MW_OK)
        return request_outcome(code);
    Py_INCREF(callback);
    return PyLong_FromUnsignedLongLong(number);
}

static PyObject *call(PyObject *self UNUSED, PyObject *args)
{
    struct mw_call_options options = {.size = sizeof(options)};
    struct mw_request *parent = NULL;
    const char *method = NULL;
    PyObject *params = NULL;
    long long timeout_ms = 0;
    PyObject *callback = NULL;
    msgpack_sbuffer encoded;

    if (!PyArg_ParseTuple(args, "O&sOL|O", request_from_int, &parent, &method, &params, &timeout_ms,
                          &callback) ||
        !codec_encode(params, &encoded))
        return NULL;
    options.timeout_ms = timeout_ms;
    msgpack_object value = mw_encoded(encoded.data, encoded.size);
    PyObject *outcome = callback == NULL ? call_blocking(parent, method, value, &options)
                                         : call_deferred(parent, method, value, &options, callback);
    codec_release(&encoded);
    return outcome;
}

static PyObject *give_up(PyObject *self UNUSED, PyObject *number)
{
    mw_call_cancel(PyLong_AsUnsignedLongLong(number));
    Py_RETURN_NONE;
}

static PyObject *decode(PyObject *self UNUSED, PyObject *encoded)
{
    const char *bytes = PyBytes_AsString(encoded);

    return bytes != NULL ? codec_decode(bytes, (size_t)Py_SIZE(encoded)) : NULL;
}

/* The error map is the pool's, so only its members pass through the App's hook. */
static PyObject *decode_error(PyObject *self UNUSED, PyObject *encoded)
{
    const char *bytes = PyBytes_AsString(encoded);
    PyObject *members = NULL;
    msgpack_unpacked error;

    if (bytes == NULL)
        return NULL;
    msgpack_unpacked_init(&error);
    if (msgpack_unpack_next(&error, bytes, (size_t)Py_SIZE(encoded), NULL) > 0)
        members = codec_decode_members(&error.data.via.map);
    else
        PyErr_NoMemory(); /* the router has checked it */
    msgpack_unpacked_destroy(&error);
    return members;
}

PyMethodDef call_functions[] = {
    {"call", call, METH_VARARGS, NULL},
    {"give_up", give_up, METH_O, NULL},
    {"decode", decode, METH_O, NULL},
    {"decode_error", decode_error, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};
