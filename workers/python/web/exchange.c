/* exchange.c: the class ExchangeBase, which takes an ASGI application's reply, message by message.
 * Runs in a worker. It does all that needs no waiting; the rest is in mwpool/_web/exchange.py. */
#include <Python.h>
#include <stddef.h>
#include <structmember.h>

#include "asgi.h"

enum {
    STATUS_LEAST = 200,
    STATUS_MOST = 599,
    STATUS_NO_CONTENT = 204,
    STATUS_NOT_MODIFIED = 304,
};

enum word {
    WORD_TYPE,
    WORD_STATUS,
    WORD_HEADERS,
    WORD_BODY,
    WORD_MORE_BODY,
    WORD_START_MESSAGE,
    WORD_BODY_MESSAGE,
    WORD_COUNT,
};

static const char *const spellings[WORD_COUNT] = {
    [WORD_TYPE] = "type",
    [WORD_STATUS] = "status",
    [WORD_HEADERS] = "headers",
    [WORD_BODY] = "body",
    [WORD_MORE_BODY] = "more_body",
    [WORD_START_MESSAGE] = "http.response.start",
    [WORD_BODY_MESSAGE] = "http.response.body",
};

/* _native.pyi says what the members mean that Python sees. */
struct exchange {
    PyObject base;
    struct mw_request *request;
    PyObject *body;
    unsigned held_status;
    struct buf held_fields;
    int64_t bytes_owed;
    bool answers_head;
    bool has_started, has_last_body, is_complete, is_ended;
    bool is_gone, is_streaming, is_watched;
};

static PyObject *words[WORD_COUNT];
static PyObject *notice_change;

static struct exchange *exchange_of(PyObject *self)
{
    return (struct exchange *)self;
}

PyObject *exchange_create(PyObject *type, struct mw_request *request, const struct web_request *web)
{
    PyObject *self = PyType_GenericAlloc((PyTypeObject *)type, 0);
    struct exchange *exchange = exchange_of(self);

    if (self == NULL)
        return NULL;
    exchange->request = request;
    exchange->answers_head = span_is(web->parts[WEB_METHOD], "HEAD");
    if (web->parts[WEB_BODY_FILE].size == 0 && (exchange->body = site_bytes(web->body)) == NULL)
        Py_CLEAR(self);
    return self;
}

static void destroy(PyObject *self)
{
    PyTypeObject *type = Py_TYPE(self);
    const freefunc release = __extension__(freefunc) PyType_GetSlot(type, Py_tp_free);

    Py_XDECREF(exchange_of(self)->body);
    buf_release(&exchange_of(self)->held_fields);
    release(self);
    Py_DECREF(type);
}

/* A new reference to `value` as bytes, or NULL with an exception. */
static PyObject *as_bytes(PyObject *value, const char *what)
{
    if (PyBytes_Check(value) || PyByteArray_Check(value) || PyMemoryView_Check(value))
        return PyBytes_FromObject(value);

    PyObject *name = PyObject_GetAttrString((PyObject *)Py_TYPE(value), "__name__");
    if (name != NULL)
        PyErr_Format(PyExc_TypeError, "%s must be bytes, not %S", what, name);
    Py_XDECREF(name);
    return NULL;
}

static struct span span_in(PyObject *bytes)
{
    return (struct span){PyBytes_AsString(bytes), (size_t)Py_SIZE(bytes)};
}

static bool add_header(struct exchange *exchange, PyObject *item)
{
    static const char what[] = "A header's name and value";
    PyObject *pair = PySequence_Tuple(item);

    if (pair != NULL && Py_SIZE(pair) != 2) {
        Py_CLEAR(pair);
        PyErr_SetString(PyExc_ValueError, "A header must be a pair of a name and a value");
    }

    PyObject *name = pair != NULL ? as_bytes(PyTuple_GetItem(pair, 0), what) : NULL;
    PyObject *value = name != NULL ? as_bytes(PyTuple_GetItem(pair, 1), what) : NULL;
    const bool added = value != NULL && reply_add_field(&exchange->held_fields, span_in(name),
                                                        span_in(value), &exchange->bytes_owed);

    Py_XDECREF(value);
    Py_XDECREF(name);
    Py_XDECREF(pair);
    return added;
}

/* `headers` may be NULL. False with an exception. */
static bool hold_head(struct exchange *exchange, unsigned status, PyObject *headers)
{
    PyObject *each = headers != NULL ? PyObject_GetIter(headers) : NULL;
    PyObject *item = NULL;

    buf_clear(&exchange->held_fields);
    exchange->bytes_owed = -1;
    for (bool is_good = each != NULL; is_good && (item = PyIter_Next(each)) != NULL;) {
        is_good = add_header(exchange, item);
        Py_DECREF(item);
    }
    Py_XDECREF(each);
    if (PyErr_Occurred() != NULL)
        return false;
    if (exchange->answers_head || status == STATUS_NO_CONTENT || status == STATUS_NOT_MODIFIED)
        exchange->bytes_owed = -1;
    exchange->held_status = status;
    exchange->has_started = true;
    return true;
}

/* With the head, if that is still held. */
static struct web_piece piece_of(const struct exchange *exchange, struct span body)
{
    if (exchange->held_status == 0)
        return (struct web_piece){body.size > 0 ? WEB_PIECE_BYTES : WEB_PIECE_NONE, .body = body};
    return (struct web_piece){WEB_PIECE_HEAD, exchange->held_status,
                              .fields = buf_span(&exchange->held_fields), .body = body};
}

/* False if that is too much for one piece. */
static bool complete(struct exchange *exchange, struct span body)
{
    const struct web_piece piece = piece_of(exchange, body);

    if (body.size > 0 && !reply_fits(&piece))
        return false;
    if (!exchange->is_ended)
        (void)reply_end(exchange->request, &piece, true); /* the runtime deals with a failure */
    exchange->held_status = 0;
    exchange->is_complete = true;
    return true;
}

static PyObject *outcome_of(const struct exchange *exchange)
{
    if (exchange->is_watched)
        Py_RETURN_TRUE;
    Py_RETURN_NONE;
}

static PyObject *require(PyObject *message, enum word key)
{
    PyObject *value = PyDict_GetItemWithError(message, words[key]);

    if (value == NULL && PyErr_Occurred() == NULL)
        PyErr_SetObject(PyExc_KeyError, words[key]);
    return value;
}

static PyObject *take_start(struct exchange *exchange, PyObject *message)
{
    PyObject *status = require(message, WORD_STATUS);
    int overflow = 0;

    if (status == NULL)
        return NULL;

    const long number = PyLong_Check(status) ? PyLong_AsLongAndOverflow(status, &overflow) : 0;
    if (number < STATUS_LEAST || number > STATUS_MOST)
        return PyErr_Format(PyExc_RuntimeError, "Invalid HTTP status code %R in response.", status);
    return hold_head(exchange, (unsigned)number, PyDict_GetItem(message, words[WORD_HEADERS]))
               ? outcome_of(exchange)
               : NULL;
}

/* An application that has heard of a disconnect may well stop short. */
static bool count(struct exchange *exchange, int64_t size, bool is_last)
{
    const int64_t owed = exchange->bytes_owed;

    if (owed < 0 || exchange->is_gone)
        return true;
    if (size > owed || (is_last && size < owed)) {
        PyErr_Format(PyExc_RuntimeError, "Response content %s than Content-Length",
                     size > owed ? "longer" : "shorter");
        return false;
    }
    exchange->bytes_owed -= size;
    return true;
}

static PyObject *take_body(struct exchange *exchange, PyObject *message)
{
    PyObject *more = PyDict_GetItem(message, words[WORD_MORE_BODY]);
    const int is_last = more != NULL ? PyObject_Not(more) : 1;

    if (is_last < 0)
        return NULL;

    PyObject *given = PyDict_GetItem(message, words[WORD_BODY]);
    PyObject *body = given != NULL ? as_bytes(given, "A response's body") : site_bytes(span_of(""));
    if (body == NULL || !count(exchange, Py_SIZE(body), is_last)) {
        Py_XDECREF(body);
        return NULL;
    }
    exchange->has_last_body = is_last;
    if (!is_last || exchange->is_streaming || !complete(exchange, span_in(body)))
        return body;
    Py_DECREF(body);
    return outcome_of(exchange);
}

static PyObject *take_dict(struct exchange *exchange, PyObject *message)
{
    PyObject *expected = words[exchange->has_started ? WORD_BODY_MESSAGE : WORD_START_MESSAGE];
    PyObject *kind = require(message, WORD_TYPE);

    if (kind == NULL)
        return NULL;
    if (!exchange->has_last_body && PyUnicode_Check(kind) && PyUnicode_Compare(kind, expected) == 0)
        return exchange->has_started ? take_body(exchange, message) : take_start(exchange, message);
    if (exchange->is_gone)
        Py_RETURN_NONE;
    if (exchange->has_last_body)
        return PyErr_Format(PyExc_RuntimeError,
                            "Unexpected ASGI message %R sent, after response already completed.",
                            kind);
    return PyErr_Format(PyExc_RuntimeError, "Expected ASGI message %R, but got %R.", expected,
                        kind);
}

static PyObject *take(PyObject *self, PyObject *message)
{
    if (PyDict_Check(message))
        return take_dict(exchange_of(self), message);

    PyObject *copy = PyObject_CallFunctionObjArgs((PyObject *)&PyDict_Type, message, NULL);
    PyObject *outcome = copy != NULL ? take_dict(exchange_of(self), copy) : NULL;
    Py_XDECREF(copy);
    return outcome;
}

static PyObject *hold_any_head(PyObject *self, PyObject *args)
{
    unsigned status = 0;
    PyObject *headers = NULL;

    if (!PyArg_ParseTuple(args, "IO", &status, &headers) ||
        !hold_head(exchange_of(self), status, headers))
        return NULL;
    Py_RETURN_NONE;
}

static PyObject *complete_with(PyObject *self, PyObject *body)
{
    return PyBool_FromLong(complete(exchange_of(self), span_in(body)));
}

static PyObject *send_part(PyObject *self, PyObject *args)
{
    struct exchange *exchange = exchange_of(self);
    PyObject *body = NULL;
    Py_ssize_t start = 0;

    if (!PyArg_ParseTuple(args, "Sn", &body, &start))
        return NULL;

    struct web_piece piece = piece_of(exchange, span_after(span_in(body), (size_t)start));
    exchange->held_status = 0;
    exchange->is_gone |= reply_send_part(exchange->request, &piece) != MW_OK;
    return PyLong_FromSize_t((size_t)Py_SIZE(body) - piece.body.size);
}

static PyObject *send_message(PyObject *self, PyObject *content)
{
    const bool is_text = PyUnicode_Check(content);
    PyObject *bytes = is_text ? PyUnicode_AsUTF8String(content)
                              : as_bytes(content, "A WebSocket's binary message");

    if (bytes == NULL)
        return NULL;
    if (mw_host_is_stray())
        request_wrap_up(exchange_of(self)->request);

    const struct span span = span_in(bytes);
    const enum mw_code code =
        mw_yield(exchange_of(self)->request,
                 is_text ? mw_string(span.data, span.size) : mw_bytes(span.data, span.size));
    Py_DECREF(bytes);
    return PyBool_FromLong(code == MW_OK);
}

static PyObject *send_close(PyObject *self, PyObject *args)
{
    struct exchange *exchange = exchange_of(self);
    int code = 0;
    const char *reason = NULL;

    if (!PyArg_ParseTuple(args, "is", &code, &reason))
        return NULL;
    request_wrap_up(exchange->request);
    (void)mw_service_answer_early(exchange->request, MW_ARRAY(mw_int(code), mw_text(reason)));
    exchange->is_complete = exchange->is_gone = true;
    Py_RETURN_NONE;
}

static PyObject *end_if_complete(PyObject *self, PyObject *none UNUSED)
{
    struct exchange *exchange = exchange_of(self);

    if (!exchange->is_complete)
        Py_RETURN_FALSE;
    (void)reply_end(exchange->request, &(struct web_piece){WEB_PIECE_NONE}, false);
    exchange->is_ended = true;
    Py_RETURN_TRUE;
}

static PyObject *next_item(PyObject *self, PyObject *none UNUSED)
{
    const msgpack_object_bin item = mw_service_next_item(exchange_of(self)->request);

    if (item.size == 0)
        Py_RETURN_NONE;
    return codec_decode(item.ptr, item.size);
}

static void on_change(void *context UNUSED, struct mw_request *request)
{
    host_settle(PyObject_CallFunction(notice_change, "N", PyLong_FromVoidPtr(request)));
}

static PyObject *ask_for_room(PyObject *self, PyObject *none UNUSED)
{
    struct exchange *exchange = exchange_of(self);

    if (mw_has_room(exchange->request))
        Py_RETURN_TRUE;
    exchange->is_gone |= mw_on_room(exchange->request, on_change, NULL) != MW_OK;
    Py_RETURN_FALSE;
}

static PyObject *watch(PyObject *self, PyObject *none UNUSED)
{
    struct exchange *exchange = exchange_of(self);

    exchange->is_watched = true;
    if (mw_on_cancel(exchange->request, on_change, NULL) == MW_OK)
        mw_service_on_items(exchange->request, on_change, NULL);
    Py_RETURN_NONE;
}

static PyObject *ending(PyObject *self, PyObject *none UNUSED)
{
    return PyLong_FromLong(mw_service_ending(exchange_of(self)->request));
}

static PyObject *linger(PyObject *self, PyObject *none UNUSED)
{
    mw_service_linger(exchange_of(self)->request);
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {
    {"_ask_for_room", ask_for_room, METH_NOARGS, NULL},
    {"_complete", complete_with, METH_O, NULL},
    {"_end_if_complete", end_if_complete, METH_NOARGS, NULL},
    {"_ending", ending, METH_NOARGS, NULL},
    {"_hold_head", hold_any_head, METH_VARARGS, NULL},
    {"_linger", linger, METH_NOARGS, NULL},
    {"_next_item", next_item, METH_NOARGS, NULL},
    {"_send_close", send_close, METH_VARARGS, NULL},
    {"_send_message", send_message, METH_O, NULL},
    {"_send_part", send_part, METH_VARARGS, NULL},
    {"_take", take, METH_O, NULL},
    {"_watch", watch, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};

#define MEMBER(name, kind)                                                                         \
    {                                                                                              \
        "_" #name, kind, offsetof(struct exchange, name), 0, NULL                                  \
    }

static PyMemberDef members[] = {
    MEMBER(request, T_ULONG),       MEMBER(body, T_OBJECT),      MEMBER(held_status, T_UINT),
    MEMBER(bytes_owed, T_LONGLONG), MEMBER(has_started, T_BOOL), MEMBER(has_last_body, T_BOOL),
    MEMBER(is_complete, T_BOOL),    MEMBER(is_ended, T_BOOL),    MEMBER(is_gone, T_BOOL),
    MEMBER(is_streaming, T_BOOL),   MEMBER(is_watched, T_BOOL),  {NULL, 0, 0, 0, NULL},
};

bool exchange_add_type(PyObject *module)
{
    static PyType_Slot slots[] = {
        {Py_tp_dealloc, __extension__(void *) destroy},
        {Py_tp_methods, methods},
        {Py_tp_members, members},
        {0, NULL},
    };
    static PyType_Spec spec = {.name = "mwpool._worker._native.ExchangeBase",
                               .basicsize = sizeof(struct exchange),
                               .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
                               .slots = slots};
    PyObject *type = PyType_FromSpec(&spec);

    if (type != NULL && PyModule_AddObject(module, "ExchangeBase", type) == 0)
        return true;
    Py_XDECREF(type);
    return false;
}

bool exchange_init(PyObject *notice)
{
    notice_change = notice;
    for (size_t i = 0; i < WORD_COUNT; i++) {
        words[i] = PyUnicode_InternFromString(spellings[i]);
        if (words[i] == NULL)
            return false;
    }
    return true;
}
