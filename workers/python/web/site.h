/* site.h: what the WSGI and the ASGI side of a Python worker share. wire/web.h has the form of a
 * request and of a reply's pieces. Callers hold the GIL. */
#ifndef MW_PYTHON_WEB_SITE_H
#define MW_PYTHON_WEB_SITE_H

#include "../native.h"
#include "wire/web.h"

/* ---- site.c ---- */

/* Declares the pool's one method; a `concurrency` of 0 is the pool's. None; or NULL, with an
 * exception. */
PyObject *site_add_method(void (*handler)(struct mw_request *request), bool deferred,
                          uint32_t concurrency);

/* If false, the request has been answered. */
bool site_read_request(struct mw_request *request, struct web_request *out);

/* The path with each %XX undone: itself if it has none, else in `scratch`, which may have failed.
 */
struct span site_unescape(struct buf *scratch, struct span path);

/* Whether the path is `root`, or lies below it. */
bool site_is_within(struct span path, struct span root);

static inline PyObject *site_bytes(struct span span)
{
    return PyBytes_FromStringAndSize(span.data, (Py_ssize_t)span.size);
}

/* Takes both references, either of which is NULL after an exception. */
static inline PyObject *site_pair(PyObject *first, PyObject *second)
{
    PyObject *pair = first != NULL && second != NULL ? PyTuple_Pack(2, first, second) : NULL;

    Py_XDECREF(first);
    Py_XDECREF(second);
    return pair;
}

/* ---- reply.c. A piece here is a head or some of the body. ---- */

/* Appends a header, less the blanks around its value. A Content-Length sets `*length`, which is -1
 * until then. False, with an exception. */
bool reply_add_field(struct buf *fields, struct span name, struct span value, int64_t *length);

/* Whether one message can carry it. */
bool reply_fits(const struct web_piece *piece);

/* Sends as much as fits, by one mw_yield. On MW_OK `piece` is the rest, or WEB_PIECE_NONE. */
enum mw_code reply_send_part(struct mw_request *request, struct web_piece *piece);

/* Sends a piece that fits, or WEB_PIECE_NONE, as the result. That ends the request, unless it
 * `is_early`. */
enum mw_code reply_end(struct mw_request *request, const struct web_piece *piece, bool is_early);

#endif
