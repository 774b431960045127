/* request.c: let Python code read, describe and answer a request. Runs in a worker. */
#include "base/clock.h"
#include "native.h"
#include "wire/message.h"

#define ENCODED "mwpool.encoded" /* the name of a capsule that holds an encoded result */

/* mwpool._worker.logs's unfinished lines, which must go out before their request ends. */
static PyObject *unfinished_lines;

int request_from_int(PyObject *handle, void *request)
{
    *(struct mw_request **)request = PyLong_AsVoidPtr(handle);
    return PyErr_Occurred() == NULL;
}

PyObject *request_outcome(enum mw_code code)
{
    if (code == MW_OK)
        Py_RETURN_NONE;
    return PyObject_CallMethod(template, "refuse", "sy", mw_code_name(code), mw_last_error());
}

static void release_encoded(PyObject *capsule)
{
    struct buf *encoded = PyCapsule_GetPointer(capsule, ENCODED);

    codec_release(encoded);
    PyMem_Free(encoded);
}

/* The runtime's limit is the exact one: it counts the message around the result, and knows in which
 * spelling the caller gets it. */
static bool is_sendable(struct mw_request *request, const struct buf *encoded)
{
    enum mw_code code = mw_host_check_result(request, mw_encoded(encoded->data, encoded->size));

    if (code == MW_TOO_LARGE)
        codec_raise_past_limit(PyUnicode_FromFormat("it %s", mw_last_error()));
    else if (code != MW_OK)
        PyErr_Format(PyExc_ValueError, "it %s", mw_last_error());
    return code == MW_OK;
}

static PyObject *encode_result(PyObject *self UNUSED, PyObject *args)
{
    struct mw_request *request = NULL;
    PyObject *result = NULL;
    PyObject *capsule = NULL;

    if (!PyArg_ParseTuple(args, "O&O", request_from_int, &request, &result))
        return NULL;

    struct buf *encoded = PyMem_Malloc(sizeof(*encoded));
    if (encoded == NULL)
        return PyErr_NoMemory();
    if (codec_encode(result, encoded)) {
        if (is_sendable(request, encoded))
            capsule = PyCapsule_New(encoded, ENCODED, release_encoded);
        if (capsule == NULL)
            codec_release(encoded);
    }
    if (capsule == NULL)
        PyMem_Free(encoded);
    return capsule;
}

void request_wrap_up(struct mw_request *request)
{
    if (mw_host_is_stray() || (unfinished_lines != NULL && PyDict_Size(unfinished_lines) > 0))
        host_settle(PyObject_CallMethod(template, "ending", "N", PyLong_FromVoidPtr(request)));
}

void request_answer(struct mw_request *request, PyObject *result)
{
    struct buf encoded;

    request_wrap_up(request);
    if (PyCapsule_CheckExact(result) && PyCapsule_IsValid(result, ENCODED)) {
        const struct buf *ready = PyCapsule_GetPointer(result, ENCODED);

        mw_return(request, mw_encoded(ready->data, ready->size));
    } else if (codec_encode(result, &encoded)) {
        mw_return(request, mw_encoded(encoded.data, encoded.size));
        codec_release(&encoded);
    } else {
        report_failure(request, FAILED_ENCODING, host_take_exception(), NULL);
    }
}

static PyObject *answer(PyObject *self UNUSED, PyObject *args)
{
    struct mw_request *request = NULL;
    PyObject *result = NULL;

    if (!PyArg_ParseTuple(args, "O&O", request_from_int, &request, &result))
        return NULL;
    request_answer(request, result);
    Py_RETURN_NONE;
}

static PyObject *report(PyObject *args, enum failed_step step)
{
    struct mw_request *request = NULL;
    PyObject *exception = NULL;

    if (!PyArg_ParseTuple(args, "O&O", request_from_int, &request, &exception))
        return NULL;
    Py_INCREF(exception);
    report_failure(request, step, exception, NULL);
    Py_RETURN_NONE;
}

static PyObject *raised(PyObject *self UNUSED, PyObject *args)
{
    return report(args, FAILED_RUNNING);
}

static PyObject *unencodable(PyObject *self UNUSED, PyObject *args)
{
    return report(args, FAILED_ENCODING);
}

static PyObject *fail(PyObject *self UNUSED, PyObject *args)
{
    struct mw_failure failure = {.size = sizeof(failure)};
    struct mw_request *request = NULL;
    const char *code = NULL;
    PyObject *data = Py_None;
    struct buf encoded;

    if (!PyArg_ParseTuple(args, "O&sy|yyIO", request_from_int, &request, &code, &failure.message,
                          &failure.type, &failure.traceback, &failure.status, &data) ||
        !codec_encode(data, &encoded))
        return NULL;
    if (!error_code_named(span_of(code), &failure.code))
        failure.code = MW_HANDLER;
    failure.not_started = failure.code == MW_BAD_REQUEST;
    if (data != Py_None)
        failure.data = mw_encoded(encoded.data, encoded.size);
    mw_fail_with(request, &failure);
    codec_release(&encoded);
    Py_RETURN_NONE;
}

static PyObject *throttled(PyObject *self UNUSED, PyObject *handle)
{
    mw_throttled(PyLong_AsVoidPtr(handle));
    Py_RETURN_NONE;
}

static PyObject *info(PyObject *self UNUSED, PyObject *handle)
{
    const struct mw_info *facts = mw_info(PyLong_AsVoidPtr(handle));

    if (facts == NULL)
        Py_RETURN_NONE;
    return Py_BuildValue("ssIddNz", facts->id, facts->method, facts->attempt,
                         clock_seconds(facts->waited_ns), clock_seconds(facts->deadline_ns),
                         codec_decode_members(&facts->meta.via.map), facts->job);
}

static PyObject *arguments(PyObject *self UNUSED, PyObject *handle)
{
    const struct mw_service_request facts = mw_service_read(PyLong_AsVoidPtr(handle));
    PyObject *args = NULL;
    PyObject *keywords = NULL;

    if (!codec_decode_arguments(&facts, &args, &keywords))
        return NULL;
    return Py_BuildValue("NN", args, keywords != NULL ? keywords : PyDict_New());
}

static PyObject *members(PyObject *self UNUSED, PyObject *handle)
{
    struct mw_request *batch = PyLong_AsVoidPtr(handle);
    const size_t size = mw_batch_size(batch);
    PyObject *list = PyList_New((Py_ssize_t)size);

    for (size_t i = 0; list != NULL && i < size; i++) {
        PyObject *member = PyLong_FromVoidPtr(mw_batch_member(batch, i));

        if (member == NULL || PyList_SetItem(list, (Py_ssize_t)i, member) != 0)
            Py_CLEAR(list);
    }
    return list;
}

static PyObject *cancelled(PyObject *self UNUSED, PyObject *handle)
{
    return PyBool_FromLong(mw_cancelled(PyLong_AsVoidPtr(handle)));
}

static PyObject *hold(PyObject *self UNUSED, PyObject *handle)
{
    mw_hold(PyLong_AsVoidPtr(handle));
    Py_RETURN_NONE;
}

static PyObject *progress(PyObject *self UNUSED, PyObject *args)
{
    struct mw_request *request = NULL;
    PyObject *data = NULL;
    struct buf encoded;

    if (!PyArg_ParseTuple(args, "O&O", request_from_int, &request, &data) ||
        !codec_encode(data, &encoded))
        return NULL;
    enum mw_code code =
        mw_progress(request, data == Py_None ? mw_nil() : mw_encoded(encoded.data, encoded.size));
    codec_release(&encoded);
    /* Progress is advice: a full ring is no reason to fail the work that it reports on. */
    return request_outcome(code == MW_OVERLOADED ? MW_OK : code);
}

static PyObject *describe(PyObject *self UNUSED, PyObject *args)
{
    struct mw_description description = {.size = sizeof(description)};
    struct mw_request *request = NULL;
    long long timeout_ms = 0;
    PyObject *idempotent = NULL;
    const char *error_reply = NULL;
    Py_ssize_t error_reply_size = 0;

    if (!PyArg_ParseTuple(args, "O&zLOz#I", request_from_int, &request, &description.label,
                          &timeout_ms, &idempotent, &error_reply, &error_reply_size,
                          &description.max_in_flight))
        return NULL;
    description.timeout_ms = timeout_ms;
    description.idempotent = idempotent == Py_True;
    description.not_idempotent = idempotent == Py_False;
    description.error_reply = error_reply;
    description.error_reply_size = (size_t)error_reply_size;

    PyThreadState *thread = host_begin_wait();
    const enum mw_code code = mw_describe(request, &description);
    host_end_wait(thread);
    if (code == MW_OK || code == MW_OVERLOADED)
        return PyBool_FromLong(code == MW_OK);
    return request_outcome(code);
}

static PyObject *retire(PyObject *self UNUSED, PyObject *none UNUSED)
{
    return request_outcome(mw_retire());
}

static PyObject *write_log(PyObject *self UNUSED, PyObject *args)
{
    struct mw_request *request = NULL;
    int level = 0;
    const char *text = NULL;

    if (!PyArg_ParseTuple(args, "O&iy", request_from_int, &request, &level, &text))
        return NULL;
    mw_log(request, (enum mw_log_level)level, "%s", text);
    Py_RETURN_NONE;
}

static PyObject *watch_lines(PyObject *self UNUSED, PyObject *lines)
{
    Py_INCREF(lines);
    unfinished_lines = lines;
    Py_RETURN_NONE;
}

PyMethodDef request_functions[] = {
    {"answer", answer, METH_VARARGS, NULL},
    {"fail", fail, METH_VARARGS, NULL},
    {"throttled", throttled, METH_O, NULL},
    {"info", info, METH_O, NULL},
    {"arguments", arguments, METH_O, NULL},
    {"members", members, METH_O, NULL},
    {"cancelled", cancelled, METH_O, NULL},
    {"hold", hold, METH_O, NULL},
    {"progress", progress, METH_VARARGS, NULL},
    {"describe", describe, METH_VARARGS, NULL},
    {"retire", retire, METH_NOARGS, NULL},
    {"log", write_log, METH_VARARGS, NULL},
    {"watch_lines", watch_lines, METH_O, NULL},
    {"encode_result", encode_result, METH_VARARGS, NULL},
    {"raised", raised, METH_VARARGS, NULL},
    {"unencodable", unencodable, METH_VARARGS, NULL},
    {"out_of_memory", report_out_of_memory, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};
