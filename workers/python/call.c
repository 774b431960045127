/* call.c: let Python code call other methods, and read their streams. Runs in a worker. */
#include "native.h"
#include "wire/message.h"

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

static PyObject *call_blocking(const struct mw_service_call *what, PyObject *none UNUSED)
{
    PyThreadState *thread = host_begin_wait();
    struct mw_answer *answer = mw_service_call(what);

    host_end_wait(thread);

    PyObject *outcome = answer_to_tuple(answer);

    mw_answer_free(answer);
    return outcome;
}

static PyObject *call_deferred(const struct mw_service_call *what, PyObject *callback)
{
    uint64_t number = 0;
    enum mw_code code = mw_service_call_start(what, on_answer, callback, &number);

    if (code != MW_OK)
        return request_outcome(code);
    Py_INCREF(callback);
    return PyLong_FromUnsignedLongLong(number);
}

/* Settled before the runtime sees them, as names that become the params may nest a level deeper. */
static void set_arguments(struct mw_service_call *what, struct span params, struct span kwargs)
{
    (void)message_settle_arguments(&params, &kwargs); /* an array and a map are never refused */
    what->params = mw_encoded(params.data, params.size);
    what->kwargs = (msgpack_object_bin){(uint32_t)kwargs.size, kwargs.data};
}

/* Encodes the call that `args` describe, and passes it to `start`. */
static PyObject *place(PyObject *args,
                       PyObject *(*start)(const struct mw_service_call *what, PyObject *callback))
{
    struct mw_service_call what = {.typed = true};
    PyObject *positional = NULL;
    PyObject *named = NULL;
    long long timeout_ms = 0;
    PyObject *callback = NULL;
    struct buf params;
    struct buf kwargs = {0};

    if (!PyArg_ParseTuple(args, "O&sO!O!L|O", request_from_int, &what.parent, &what.method,
                          &PyTuple_Type, &positional, &PyDict_Type, &named, &timeout_ms, &callback))
        return NULL;
    if (!codec_encode(positional, &params))
        return NULL;

    PyObject *outcome = NULL;
    if (PyDict_Size(named) == 0 || codec_encode(named, &kwargs)) {
        what.timeout_ms = timeout_ms;
        set_arguments(&what, buf_span(&params), buf_span(&kwargs));
        outcome = start(&what, callback);
    }
    codec_release(&params);
    codec_release(&kwargs);
    return outcome;
}

static PyObject *call(PyObject *self UNUSED, PyObject *args)
{
    return place(args, call_blocking);
}

static PyObject *start_call(PyObject *self UNUSED, PyObject *args)
{
    return place(args, call_deferred);
}

static void on_ready(void *callback, struct mw_stream *stream UNUSED)
{
    host_settle(PyObject_CallObject(callback, NULL));
}

/* The callback is borrowed: its owner keeps it until it has closed the stream. */
static PyObject *start_stream(const struct mw_service_call *what, PyObject *callback)
{
    struct mw_stream *stream = NULL;
    enum mw_code code =
        mw_service_stream_start(what, callback != Py_None ? on_ready : NULL, callback, &stream);

    if (code != MW_OK)
        return request_outcome(code);

    PyObject *handle = PyLong_FromVoidPtr(stream);
    if (handle == NULL)
        mw_stream_close(stream);
    return handle;
}

static PyObject *open_stream(PyObject *self UNUSED, PyObject *args)
{
    return place(args, start_stream);
}

static PyObject *next_item(PyObject *self UNUSED, PyObject *handle)
{
    struct mw_stream *stream = PyLong_AsVoidPtr(handle);
    PyThreadState *thread = host_begin_wait();
    struct mw_answer *answer = mw_stream_next(stream);

    host_end_wait(thread);
    if (answer == NULL)
        Py_RETURN_NONE;

    size_t size = 0;
    const char *item = mw_answer_is_item(answer) ? mw_answer_result_bytes(answer, &size) : NULL;
    PyObject *piece =
        item != NULL ? PyBytes_FromStringAndSize(item, (Py_ssize_t)size) : answer_to_tuple(answer);
    mw_answer_free(answer);
    return piece;
}

static PyObject *close_stream(PyObject *self UNUSED, PyObject *handle)
{
    mw_stream_close(PyLong_AsVoidPtr(handle));
    Py_RETURN_NONE;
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

    return bytes != NULL ? codec_decode_items(bytes, (size_t)Py_SIZE(encoded)) : NULL;
}

PyMethodDef call_functions[] = {
    {"call", call, METH_VARARGS, NULL},           {"start_call", start_call, METH_VARARGS, NULL},
    {"give_up", give_up, METH_O, NULL},           {"open_stream", open_stream, METH_VARARGS, NULL},
    {"next_item", next_item, METH_O, NULL},       {"close_stream", close_stream, METH_O, NULL},
    {"encode", codec_pack, METH_O, NULL},         {"decode", decode, METH_O, NULL},
    {"decode_error", decode_error, METH_O, NULL}, {NULL, NULL, 0, NULL},
};
