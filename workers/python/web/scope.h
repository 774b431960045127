/* scope.h: a request's head, as the dict that ASGI calls its scope. */
#ifndef MW_PYTHON_WEB_SCOPE_H
#define MW_PYTHON_WEB_SCOPE_H

#include <Python.h>
#include <stdbool.h>

#include "wire/web.h"

/* Each scope gets a copy of the dict `state`. False with an exception. */
bool scope_init(PyObject *state);

/* NULL with an exception. */
PyObject *scope_of(const struct web_request *request);

#endif
