/* wsgi.h: what the files of the WSGI side share. Callers hold the GIL, and a failure sets a Python
 * exception. */
#ifndef MW_PYTHON_WEB_WSGI_H
#define MW_PYTHON_WEB_WSGI_H

#include "site.h"

/* ---- environ.c ---- */

/* `constants` is a dict of what is the same for every request. */
bool environ_init(PyObject *constants);

PyObject *environ_create(const struct web_request *request, PyObject *input);

/* ---- response.c: the `start_response` of one request, which the application may keep ---- */

enum response_stage {
    RESPONSE_UNSENT,
    RESPONSE_SENDING,
    RESPONSE_WHOLE,     /* the client has all of it */
    RESPONSE_ABANDONED, /* the client has gone */
};

struct response {
    PyObject object;
    struct mw_request *request; /* NULL once that has ended */
    enum response_stage stage;
    bool is_for_head;
    unsigned status; /* 0 until start_response has been called */
    struct buf head; /* the reason, then the fields */
    size_t reason_size;
    int64_t bytes_owed; /* by its Content-Length; -1 if it has none */
};

bool response_init(void);
struct response *response_create(struct mw_request *request, bool is_for_head);

/* Its bytes, borrowed. Raises for any other type. */
bool response_read_chunk(PyObject *chunk, struct span *out);

/* Sends the head, if that has not gone, and then as much of `body` as the reply may have. A reply
 * that can have no more is whole. */
bool response_send(struct response *response, struct span body);

/* The same, for the last of the body. Ends the request too, unless it `has_work_left`. */
bool response_send_last(struct response *response, struct span body, bool has_work_left);

/* Ends the request, unless it has ended. With `exception`, whose reference it takes, as failed. */
void response_end(struct response *response, PyObject *exception);

#endif
