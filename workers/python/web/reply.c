/* reply.c: check a web application's headers, and send the pieces of its reply. Runs in a worker,
 * on any thread. */
#include "site.h"

enum {
    HEAD_MEMBERS = 4,
};

static bool refuse_field(const char *format, struct span name)
{
    PyObject *text = PyUnicode_DecodeLatin1(name.data, (Py_ssize_t)name.size, NULL);

    if (text != NULL)
        PyErr_Format(PyExc_ValueError, format, text);
    Py_XDECREF(text);
    return false;
}

static bool is_blank(char letter)
{
    return letter == ' ' || letter == '\t';
}

static bool note_length(struct span name, struct span value, int64_t *length)
{
    const int64_t earlier = *length;

    if (!web_word_is(name, "content-length"))
        return true;
    *length = web_number(value);
    if (*length >= 0 && (earlier < 0 || earlier == *length))
        return true;
    PyErr_SetString(PyExc_ValueError, "the header 'Content-Length' must be one number");
    return false;
}

/* An error does not quote the value, which may be a secret. */
bool reply_add_field(struct buf *fields, struct span name, struct span value, int64_t *length)
{
    if (!web_name_is_valid(name))
        return refuse_field("%R cannot be the name of an HTTP header", name);
    if (!web_value_is_valid(value))
        return refuse_field("the header %R has a line break or a control character in its value",
                            name);
    while (value.size > 0 && is_blank(value.data[0]))
        value = span_after(value, 1);
    while (value.size > 0 && is_blank(value.data[value.size - 1]))
        value.size--;
    buf_append(fields, name.data, name.size);
    buf_append(fields, "", 1);
    buf_append(fields, value.data, value.size);
    buf_append(fields, "", 1);
    if (fields->failed)
        PyErr_NoMemory();
    return !fields->failed && note_length(name, value, length);
}

bool reply_fits(const struct web_piece *piece)
{
    return piece->body.size <= WEB_PIECE_MAX;
}

static msgpack_object bytes_of(struct span span)
{
    return mw_bytes(span.size > 0 ? span.data : "", span.size);
}

/* As web_pack_piece would pack it, but the runtime needs neither a second copy nor a check. */
static msgpack_object value_of(const struct web_piece *piece, msgpack_object head[HEAD_MEMBERS])
{
    if (piece->kind != WEB_PIECE_HEAD)
        return piece->kind == WEB_PIECE_NONE ? mw_nil() : bytes_of(piece->body);
    head[0] = mw_int(piece->number);
    head[1] = bytes_of(piece->reason);
    head[2] = bytes_of(piece->fields);
    head[3] = bytes_of(piece->body);
    return mw_array(head, HEAD_MEMBERS);
}

enum mw_code reply_send_part(struct mw_request *request, struct web_piece *piece)
{
    msgpack_object head[HEAD_MEMBERS];
    struct web_piece part = *piece;

    if (mw_host_is_stray())
        request_wrap_up(request);
    part.body.size = MIN(part.body.size, (size_t)WEB_PIECE_MAX);

    PyThreadState *thread = host_begin_wait();
    const enum mw_code code = mw_yield(request, value_of(&part, head));
    host_end_wait(thread);
    if (code != MW_OK)
        return code;
    if (part.body.size == piece->body.size)
        *piece = (struct web_piece){WEB_PIECE_NONE};
    else
        *piece =
            (struct web_piece){WEB_PIECE_BYTES, .body = span_after(piece->body, part.body.size)};
    return MW_OK;
}

enum mw_code reply_end(struct mw_request *request, const struct web_piece *piece, bool is_early)
{
    msgpack_object head[HEAD_MEMBERS];
    const msgpack_object result = value_of(piece, head);

    if (!is_early || mw_host_is_stray())
        request_wrap_up(request);
    return is_early ? mw_service_answer_early(request, result) : mw_return(request, result);
}
