/* asgi.c: carry an ASGI application's requests and pieces between the runtime and mwpool/_web,
 * which has the protocol's rules. Runs in a worker. */
#include "scope.h"
#include "site.h"

static PyObject *begin, *notice_change, *part; /* see asgi.py */

static PyObject *body_of(const struct web_request *web)
{
    const struct span file = web->parts[WEB_BODY_FILE];

    if ((web->flags & WEB_WEBSOCKET) != 0)
        Py_RETURN_NONE;
    if (file.size > 0)
        return PyUnicode_DecodeFSDefaultAndSize(file.data, (Py_ssize_t)file.size);
    return site_bytes(web->body);
}

static void serve(struct mw_request *request)
{
    struct web_request web;

    if (!site_read_request(request, &web))
        return;

    PyObject *is_head = span_is(web.parts[WEB_METHOD], "HEAD") ? Py_True : Py_False;
    PyObject *handle = PyLong_FromVoidPtr(request);
    PyObject *scope = handle != NULL ? scope_of(&web) : NULL;
    PyObject *body = scope != NULL ? body_of(&web) : NULL;
    PyObject *done = body != NULL
                         ? PyObject_CallFunctionObjArgs(begin, handle, scope, body, is_head, NULL)
                         : NULL;

    if (done == NULL)
        report_failure(request, FAILED_RUNNING, host_take_exception(), NULL);
    Py_XDECREF(done);
    Py_XDECREF(body);
    Py_XDECREF(scope);
    Py_XDECREF(handle);
}

static void handle_request(struct mw_request *request)
{
    serve_on_loop(request, serve);
}

static void on_change(void *context UNUSED, struct mw_request *request)
{
    host_settle(PyObject_CallFunction(notice_change, "N", PyLong_FromVoidPtr(request)));
}

static void on_parting(void)
{
    host_settle(PyObject_CallObject(part, NULL));
}

static PyObject *add_asgi_method(PyObject *self UNUSED, PyObject *args)
{
    PyObject *state = NULL;

    if (!PyArg_ParseTuple(args, "O!OOO", &PyDict_Type, &state, &begin, &notice_change, &part) ||
        host_keep(args) == NULL || !scope_init(state))
        return NULL;
    mw_service_on_parting(on_parting);
    return site_add_method(handle_request, true, 0);
}

/* False with an exception. */
static bool borrow(PyObject *bytes, struct span *span)
{
    char *data = NULL;
    Py_ssize_t size = 0;

    if (PyBytes_AsStringAndSize(bytes, &data, &size) != 0)
        return false;
    *span = (struct span){data, (size_t)size};
    return true;
}

/* A new reference to one half of a header, as bytes. */
static PyObject *half_of(PyObject *header, Py_ssize_t index)
{
    PyObject *half = PyTuple_GetItem(header, index);

    if (PyBytes_Check(half) || PyByteArray_Check(half) || PyMemoryView_Check(half))
        return PyBytes_FromObject(half);
    return PyErr_Format(PyExc_TypeError, "A header's name and value must be bytes, not %R",
                        (PyObject *)Py_TYPE(half));
}

static bool add_header(struct buf *fields, PyObject *item, int64_t *length)
{
    PyObject *header = PySequence_Tuple(item);

    if (header != NULL && PyTuple_Size(header) != 2) {
        Py_CLEAR(header);
        PyErr_SetString(PyExc_ValueError, "A header must be a pair of a name and a value");
    }

    PyObject *name = header != NULL ? half_of(header, 0) : NULL;
    PyObject *value = name != NULL ? half_of(header, 1) : NULL;
    struct span name_span, value_span;
    const bool added = value != NULL && borrow(name, &name_span) && borrow(value, &value_span) &&
                       reply_add_field(fields, name_span, value_span, length);

    Py_XDECREF(value);
    Py_XDECREF(name);
    Py_XDECREF(header);
    return added;
}

static PyObject *asgi_fields(PyObject *self UNUSED, PyObject *headers)
{
    PyObject *each = PyObject_GetIter(headers);
    PyObject *item = NULL;
    struct buf fields = {0};
    int64_t length = -1;
    bool is_good = each != NULL;

    while (is_good && (item = PyIter_Next(each)) != NULL) {
        is_good = add_header(&fields, item, &length);
        Py_DECREF(item);
    }
    Py_XDECREF(each);

    PyObject *outcome = PyErr_Occurred() == NULL
                            ? site_pair(site_bytes(buf_span(&fields)), PyLong_FromLongLong(length))
                            : NULL;
    buf_release(&fields);
    return outcome;
}

/* From a request, a head whose status is 0 if there is none, a body, and perhaps where in that to
 * begin. False with an exception. */
static bool read_piece(PyObject *args, struct mw_request **request, struct web_piece *piece)
{
    PyObject *head = PyTuple_GetItem(args, 1);

    *piece = (struct web_piece){.number = (unsigned)PyLong_AsLong(PyTuple_GetItem(head, 0))};
    piece->kind = piece->number > 0 ? WEB_PIECE_HEAD : WEB_PIECE_BYTES;
    *request = PyLong_AsVoidPtr(PyTuple_GetItem(args, 0));
    return borrow(PyTuple_GetItem(head, 1), &piece->fields) &&
           borrow(PyTuple_GetItem(args, 2), &piece->body);
}

static PyObject *asgi_finish(PyObject *self UNUSED, PyObject *args)
{
    struct mw_request *request = NULL;
    struct web_piece piece;

    if (!read_piece(args, &request, &piece))
        return NULL;
    if (piece.body.size > 0 && !reply_fits(&piece))
        Py_RETURN_FALSE;
    if (piece.kind == WEB_PIECE_BYTES && piece.body.size == 0)
        piece.kind = WEB_PIECE_NONE;
    (void)reply_end(request, &piece, true); /* the runtime has dealt with a failure */
    Py_RETURN_TRUE;
}

static PyObject *asgi_send_part(PyObject *self UNUSED, PyObject *args)
{
    struct mw_request *request = NULL;
    struct web_piece piece;

    if (!read_piece(args, &request, &piece))
        return NULL;

    const size_t size = piece.body.size;
    const size_t start = MIN(PyLong_AsSize_t(PyTuple_GetItem(args, 3)), size);
    piece.body = (struct span){piece.body.data + start, size - start};
    if (reply_send_part(request, &piece) != MW_OK)
        return PyLong_FromLong(-1);
    return PyLong_FromSize_t(piece.kind == WEB_PIECE_NONE ? size : size - piece.body.size);
}

static PyObject *asgi_send_message(PyObject *self UNUSED, PyObject *args)
{
    struct mw_request *request = NULL;
    const char *data = NULL;
    Py_ssize_t size = 0;

    if (!PyArg_ParseTuple(args, "O&s#", request_from_int, &request, &data, &size))
        return NULL;
    if (mw_host_is_stray())
        request_wrap_up(request);

    const msgpack_object message = PyUnicode_Check(PyTuple_GetItem(args, 1))
                                       ? mw_string(data, (size_t)size)
                                       : mw_bytes(data, (size_t)size);
    return PyBool_FromLong(mw_yield(request, message) == MW_OK);
}

static PyObject *asgi_close(PyObject *self UNUSED, PyObject *args)
{
    struct mw_request *request = NULL;
    int code = 0;
    const char *reason = NULL;

    if (!PyArg_ParseTuple(args, "O&is", request_from_int, &request, &code, &reason))
        return NULL;
    request_wrap_up(request);
    (void)mw_service_answer_early(request, MW_ARRAY(mw_int(code), mw_text(reason)));
    Py_RETURN_NONE;
}

static PyObject *asgi_end(PyObject *self UNUSED, PyObject *handle)
{
    (void)reply_end(PyLong_AsVoidPtr(handle), &(struct web_piece){WEB_PIECE_NONE}, false);
    Py_RETURN_NONE;
}

static PyObject *asgi_next_item(PyObject *self UNUSED, PyObject *handle)
{
    const msgpack_object_bin item = mw_service_next_item(PyLong_AsVoidPtr(handle));

    if (item.size == 0)
        Py_RETURN_NONE;
    return codec_decode(item.ptr, item.size);
}

static PyObject *asgi_await_room(PyObject *self UNUSED, PyObject *handle)
{
    struct mw_request *request = PyLong_AsVoidPtr(handle);

    if (mw_has_room(request))
        Py_RETURN_TRUE;
    return mw_on_room(request, on_change, NULL) == MW_OK ? PyBool_FromLong(0) : Py_BuildValue("");
}

static PyObject *asgi_watch(PyObject *self UNUSED, PyObject *handle)
{
    struct mw_request *request = PyLong_AsVoidPtr(handle);

    if (mw_on_cancel(request, on_change, NULL) == MW_OK)
        mw_service_on_items(request, on_change, NULL);
    Py_RETURN_NONE;
}

static PyObject *asgi_ending(PyObject *self UNUSED, PyObject *handle)
{
    return PyLong_FromLong(mw_service_ending(PyLong_AsVoidPtr(handle)));
}

static PyObject *asgi_linger(PyObject *self UNUSED, PyObject *handle)
{
    mw_service_linger(PyLong_AsVoidPtr(handle));
    Py_RETURN_NONE;
}

PyMethodDef asgi_functions[] = {
    {"add_asgi_method", add_asgi_method, METH_VARARGS, NULL},
    {"asgi_await_room", asgi_await_room, METH_O, NULL},
    {"asgi_close", asgi_close, METH_VARARGS, NULL},
    {"asgi_end", asgi_end, METH_O, NULL},
    {"asgi_ending", asgi_ending, METH_O, NULL},
    {"asgi_fields", asgi_fields, METH_O, NULL},
    {"asgi_finish", asgi_finish, METH_VARARGS, NULL},
    {"asgi_linger", asgi_linger, METH_O, NULL},
    {"asgi_next_item", asgi_next_item, METH_O, NULL},
    {"asgi_send_message", asgi_send_message, METH_VARARGS, NULL},
    {"asgi_send_part", asgi_send_part, METH_VARARGS, NULL},
    {"asgi_watch", asgi_watch, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};
