/* asgi.h: what the files of a Python worker's ASGI side share. Callers hold the GIL. */
#ifndef MW_PYTHON_WEB_ASGI_H
#define MW_PYTHON_WEB_ASGI_H

#include "site.h"

/* ---- scope.c ---- */

/* Each scope gets a copy of the dict `state`. False with an exception. */
bool scope_init(PyObject *state);

/* NULL with an exception. */
PyObject *scope_of(const struct web_request *request);

/* ---- exchange.c ---- */

/* `notice_change` is called with a request's handle. False with an exception. */
bool exchange_init(PyObject *notice_change);

/* `type` is a subclass of ExchangeBase. NULL with an exception. */
PyObject *exchange_create(PyObject *type, struct mw_request *request,
                          const struct web_request *web);

#endif
