/* names.h: find which of a module's globals have been bound anew. An owner asks at each submit. */
#ifndef MWPOOL_EXECUTOR_NAMES_H
#define MWPOOL_EXECUTOR_NAMES_H

#include <Python.h>

/* `rebound` of _native.pyi. */
PyObject *names_rebound(PyObject *self, PyObject *args);

#endif
