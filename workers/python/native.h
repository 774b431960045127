/* native.h: what the files of the extension mwpool._worker._native share. Its functions are
 * described in _native.pyi. Python code holds a request's handle as an int, and 0 is none. */
#ifndef MW_PYTHON_NATIVE_H
#define MW_PYTHON_NATIVE_H

#include <Python.h>
#include <mwpool/host.h>

#include "codec.h"

#define UNUSED __attribute__((unused))

extern PyMethodDef host_functions[], serve_functions[], request_functions[], call_functions[],
    event_functions[];

/* The module mwpool._worker.template, whose functions the runtime's events call. */
extern PyObject *template;

/* Drops the result of a call into our own Python code; if it raised, logs that and returns false.
 */
bool host_settle(PyObject *result);

/* Takes the pending exception, with its traceback attached. */
PyObject *host_take_exception(void);

/* Serves requests until the worker must close. */
void serve_run(void);

/* Answers with `result`, or with an error that says why that cannot be sent. */
void request_answer(struct mw_request *request, PyObject *result);

/* Tells `function` of the template module about the pending exception of a request. */
void request_report(const char *function, struct mw_request *request);

/* None if `code` is MW_OK; otherwise raises mwpool.Error with the runtime's reason. */
PyObject *request_outcome(enum mw_code code);

/* For the O& of PyArg_ParseTuple. */
int request_from_int(PyObject *handle, void *request);

#endif
