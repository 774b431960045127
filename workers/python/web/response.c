/* response.c: PEP 3333's `start_response` and `write`, and how far their reply has got. Runs in a
 * worker, on any thread. */
#include "wsgi.h"
#include <errno.h>

enum {
    STATUS_DIGITS = 3,
    STATUS_MIN = 200,
    STATUS_NO_CONTENT = 204,
    STATUS_NOT_MODIFIED = 304,
};

static PyObject *response_type;

static struct span span_of_bytes(PyObject *bytes)
{
    return (struct span){PyBytes_AsString(bytes), (size_t)Py_SIZE(bytes)};
}

static PyObject *refuse_type(const char *rule, PyObject *value)
{
    PyObject *name = PyObject_GetAttrString((PyObject *)Py_TYPE(value), "__name__");

    if (name != NULL)
        PyErr_Format(PyExc_TypeError, "%s, not %S", rule, name);
    Py_XDECREF(name);
    return NULL;
}

bool response_read_chunk(PyObject *chunk, struct span *out)
{
    if (!PyBytes_CheckExact(chunk) && !PyBytes_Check(chunk))
        return refuse_type("the body of a WSGI reply must be made of bytes", chunk) != NULL;
    *out = span_of_bytes(chunk);
    return true;
}

/* ---- Sending ---- */

static bool may_have_body(const struct response *response)
{
    return !response->is_for_head && response->status != STATUS_NO_CONTENT &&
           response->status != STATUS_NOT_MODIFIED;
}

/* With the head, the first time. What is past the Content-Length is left out. */
static struct web_piece take_piece(struct response *response, struct span body)
{
    const struct span head = buf_span(&response->head);

    if (response->bytes_owed >= 0) {
        body.size = (size_t)MIN((uint64_t)body.size, (uint64_t)response->bytes_owed);
        response->bytes_owed -= (int64_t)body.size;
    }
    if (response->stage != RESPONSE_UNSENT)
        return (struct web_piece){body.size > 0 ? WEB_PIECE_BYTES : WEB_PIECE_NONE, .body = body};
    response->stage = RESPONSE_SENDING;
    return (struct web_piece){WEB_PIECE_HEAD, response->status,
                              .reason = {head.data, response->reason_size},
                              .fields = span_after(head, response->reason_size), .body = body};
}

static void note_outcome(struct response *response, enum mw_code code)
{
    if (code == MW_OK)
        return;
    response->stage = RESPONSE_ABANDONED;
    if (mw_info(response->request) == NULL) /* the runtime has refused a piece, and said why */
        response->request = NULL;
}

static void send_part(struct response *response, struct web_piece *piece)
{
    note_outcome(response, reply_send_part(response->request, piece));
}

static void send_rest(struct response *response, struct web_piece *piece, bool has_work_left)
{
    while (response->stage == RESPONSE_SENDING && !reply_fits(piece))
        send_part(response, piece);
    if (response->stage != RESPONSE_SENDING)
        return;
    response->stage = RESPONSE_WHOLE;

    const enum mw_code code = reply_end(response->request, piece, has_work_left);
    if (has_work_left)
        note_outcome(response, code);
    else
        response->request = NULL;
}

/* The gateway would take a head that is also the result to say that the body's length is 0. */
static void send_head_alone(struct response *response, struct web_piece *piece, bool has_work_left)
{
    piece->body.size = 0;
    if (response->bytes_owed < 0)
        send_part(response, piece);
    send_rest(response, piece, has_work_left);
}

static bool has_status(const struct response *response)
{
    if (response->status == 0)
        PyErr_SetString(PyExc_RuntimeError, "the application did not call start_response");
    return response->status != 0;
}

bool response_send(struct response *response, struct span body)
{
    if (response->stage > RESPONSE_SENDING || !has_status(response))
        return response->stage > RESPONSE_SENDING;

    struct web_piece piece = take_piece(response, body);
    if (!may_have_body(response))
        send_head_alone(response, &piece, true);
    else if (response->bytes_owed == 0)
        send_rest(response, &piece, true);
    while (response->stage == RESPONSE_SENDING && piece.kind != WEB_PIECE_NONE)
        send_part(response, &piece);
    return true;
}

bool response_send_last(struct response *response, struct span body, bool has_work_left)
{
    if (response->stage > RESPONSE_SENDING || !has_status(response))
        return response->stage > RESPONSE_SENDING;

    struct web_piece piece = take_piece(response, body);
    if (may_have_body(response) || reply_fits(&piece))
        send_rest(response, &piece, has_work_left);
    else
        send_head_alone(response, &piece, has_work_left);
    return true;
}

void response_end(struct response *response, PyObject *exception)
{
    struct mw_request *request = response->request;

    response->request = NULL;
    if (exception != NULL)
        report_failure(request, FAILED_RUNNING, exception, NULL);
    else if (request != NULL)
        (void)reply_end(request, &(struct web_piece){WEB_PIECE_NONE}, false); /* nobody reads it */
}

/* ---- What the application calls ---- */

static PyObject *write_chunk(PyObject *self, PyObject *chunk)
{
    struct response *response = (struct response *)self;
    struct span body;

    if (response->request == NULL && response->stage != RESPONSE_ABANDONED)
        return PyErr_Format(PyExc_RuntimeError, "write was called after its request had ended");
    if (!response_read_chunk(chunk, &body) || !response_send(response, body))
        return NULL;
    if (response->stage != RESPONSE_ABANDONED)
        Py_RETURN_NONE;
    errno = EPIPE;
    return PyErr_SetFromErrno(PyExc_OSError);
}

static PyObject *latin1_of(PyObject *text, const char *rule)
{
    if (!PyUnicode_CheckExact(text) && !PyUnicode_Check(text))
        return refuse_type(rule, text);
    return PyUnicode_AsLatin1String(text);
}

/* 0, with an exception, if it is no status. */
static unsigned read_status(struct response *response, PyObject *status)
{
    PyObject *bytes = latin1_of(status, "a WSGI status must be a str such as '200 OK'");

    if (bytes == NULL)
        return 0;

    const struct span line = span_of_bytes(bytes);
    const size_t space = span_find(line, 0, ' ');
    const struct span reason = span_after(line, MIN(space + 1, line.size));
    const int64_t number =
        space == STATUS_DIGITS ? web_number((struct span){line.data, space}) : -1;
    const bool is_valid = number >= STATUS_MIN && web_value_is_valid(reason);

    buf_append(&response->head, reason.data, reason.size);
    response->reason_size = reason.size;
    Py_DECREF(bytes);
    if (!is_valid)
        PyErr_Format(PyExc_ValueError,
                     "%R is no WSGI status: that is a number from 200 to 999, a space and a reason",
                     status);
    else if (buf_reserve(&response->head, 1) == NULL) /* so that it is never NULL */
        PyErr_NoMemory();
    else
        return (unsigned)number;
    return 0;
}

static bool read_header(struct response *response, PyObject *header)
{
    static const char rule[] = "a WSGI header's name and value must each be a str";
    PyObject *pair = PyTuple_Check(header) || PyList_Check(header)
                         ? PySequence_Tuple(header)
                         : refuse_type("a WSGI header must be a tuple", header);

    if (pair != NULL && Py_SIZE(pair) != 2) {
        PyErr_SetString(PyExc_ValueError, "a WSGI header must be one name and one value");
        Py_CLEAR(pair);
    }

    PyObject *name = pair != NULL ? latin1_of(PyTuple_GetItem(pair, 0), rule) : NULL;
    PyObject *value = name != NULL ? latin1_of(PyTuple_GetItem(pair, 1), rule) : NULL;
    const bool done = value != NULL && reply_add_field(&response->head, span_of_bytes(name),
                                                       span_of_bytes(value), &response->bytes_owed);

    Py_XDECREF(value);
    Py_XDECREF(name);
    Py_XDECREF(pair);
    return done;
}

/* The response has a status only once all is read, so nothing can send half of a head. */
static bool read_head(struct response *response, PyObject *status, PyObject *headers)
{
    buf_clear(&response->head);
    response->status = 0;
    response->bytes_owed = -1;

    const unsigned number = read_status(response, status);
    bool done = number != 0;

    for (Py_ssize_t i = 0; done && i < Py_SIZE(headers); i++)
        done = read_header(response, PyTuple_GetItem(headers, i));
    response->status = done ? number : 0;
    return done;
}

static bool raise_again(PyObject *exc_info)
{
    PyObject *type = NULL, *exception = NULL, *traceback = NULL;

    if (PyTuple_Check(exc_info) &&
        PyArg_ParseTuple(exc_info, "OOO", &type, &exception, &traceback) &&
        PyExceptionInstance_Check(exception))
        PyErr_SetObject((PyObject *)Py_TYPE(exception), exception);
    else
        PyErr_SetString(PyExc_TypeError, "exc_info must be what sys.exc_info() gave for an error");
    return false;
}

static bool may_start(const struct response *response, PyObject *exc_info)
{
    const char *problem = NULL;

    if (exc_info != Py_None && response->stage != RESPONSE_UNSENT)
        return raise_again(exc_info);
    if (exc_info == Py_None && response->status != 0)
        problem = "start_response was called a second time, with no exc_info";
    else if (response->request == NULL)
        problem = "start_response was called after its request had ended";
    if (problem != NULL)
        PyErr_SetString(PyExc_RuntimeError, problem);
    return problem == NULL;
}

static PyObject *start_response(PyObject *self, PyObject *args, PyObject *keywords)
{
    static PyMethodDef write_definition = {"write", write_chunk, METH_O, NULL};
    static const char *names[] = {"status", "headers", "exc_info", NULL};
    struct response *response = (struct response *)self;
    PyObject *status = NULL, *headers = NULL, *exc_info = Py_None;

    if (!PyArg_ParseTupleAndKeywords(args, keywords, "OO|O:start_response", (char **)names, &status,
                                     &headers, &exc_info))
        return NULL;

    PyObject *listed = PySequence_Tuple(headers); /* first, since it can run any code */
    const bool done =
        listed != NULL && may_start(response, exc_info) && read_head(response, status, listed);

    Py_XDECREF(listed);
    return done ? PyCFunction_NewEx(&write_definition, self, NULL) : NULL;
}

static void destroy(PyObject *self)
{
    buf_release(&((struct response *)self)->head);
    PyObject_Free(self);
    Py_DECREF(response_type);
}

bool response_init(void)
{
    static PyType_Slot slots[] = {
        {Py_tp_call, __extension__(void *) start_response},
        {Py_tp_dealloc, __extension__(void *) destroy},
        {0, NULL},
    };
    static PyType_Spec spec = {.name = "mwpool.start_response",
                               .basicsize = sizeof(struct response),
                               .flags = Py_TPFLAGS_DEFAULT,
                               .slots = slots};

    response_type = PyType_FromSpec(&spec);
    return response_type != NULL;
}

struct response *response_create(struct mw_request *request, bool is_for_head)
{
    struct response *response =
        (struct response *)PyType_GenericAlloc((PyTypeObject *)response_type, 0);

    if (response != NULL) {
        response->request = request;
        response->is_for_head = is_for_head;
    }
    return response;
}
