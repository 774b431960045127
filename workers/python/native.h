/* native.h: what the files of the extension mwpool._worker._native share. Its functions are
 * described in _native.pyi. Python code holds a request's handle as an int, and 0 is none. */
#ifndef MW_PYTHON_NATIVE_H
#define MW_PYTHON_NATIVE_H

#include <Python.h>
#include <mwpool/host.h>

#include "codec.h"

extern PyMethodDef host_functions[], serve_functions[], request_functions[], call_functions[],
    stream_functions[], event_functions[], task_functions[], stuck_functions[], wsgi_functions[],
    asgi_functions[];

/* The module `template` of mwpool._worker or mwpool._executor, whose functions the runtime's events
 * call. */
extern PyObject *template;

/* Drops the result of a call into our own Python code; if it raised, logs that and returns false.
 */
bool host_settle(PyObject *result);

/* Holds a reference for C code, until the exit. There it is let go, so that Python can finalize all
 * that the object leads to. Returns the object; NULL, with an exception, if it is NULL too. */
PyObject *host_keep(PyObject *object);

/* Takes the pending exception, with its traceback attached. */
PyObject *host_take_exception(void);

/* Around a function of the runtime's that may block. On the main thread the runtime lets go of the
 * GIL by itself; on another, these do. */
PyThreadState *host_begin_wait(void);
void host_end_wait(PyThreadState *thread);

/* While loading: requests are to share the boot's context and the working directory, as under a
 * WSGI server, and none needs asyncio. */
void host_serve_plainly(void);

/* Serves requests until the worker must close. */
void serve_run(void);

/* Says whose code the main thread is about to run; NULL is nobody's. */
void serve_set_running(struct mw_request *request);

/* As serve_run, with nothing done between requests: for an executor's tasks, and for WSGI. */
void tasks_run(void);

/* Before an answer: sends out its code's unfinished lines. Ends a process that the code forked. */
void request_wrap_up(struct mw_request *request);

/* For a deferred method's handler: calls `serve`, which gives asyncio a task, in the request's own
 * context. */
void serve_on_loop(struct mw_request *request, void (*serve)(struct mw_request *request));

/* Within `serve`: Loop.launch. */
PyObject *serve_launch(PyObject *handle, PyObject *coroutine);

/* Adds the class ExchangeBase. False with an exception. */
bool exchange_add_type(PyObject *module);

/* Answers with `result`, or with an error that says why that cannot be sent. */
void request_answer(struct mw_request *request, PyObject *result);

enum failed_step {
    FAILED_DECODING,
    FAILED_RUNNING,
    FAILED_ENCODING,
};

/* Answers with `exception`, and takes that reference. `call` is NULL, or the function, arguments
 * and keywords whose call raised it. */
void report_failure(struct mw_request *request, enum failed_step step, PyObject *exception,
                    PyObject *call);

/* Before the first request. */
void report_reserve_memory(void);

/* If this exception, or class, is a MemoryError: frees the reserve, and has the worker replaced. */
bool report_if_out_of_memory(PyObject *exception);
PyObject *report_out_of_memory(PyObject *self, PyObject *none);

/* Once the boot is over: takes what it left as each request's start. False with an exception. */
bool context_init(void);

/* Calls `turn` until that is false. */
void context_loop(bool (*turn)(void));

/* Within a turn: calls `serve` in a context as the boot left it. A method that keeps one context
 * for all its requests has no use for this, and enters its own. */
void context_serve(struct mw_request *request, void (*serve)(struct mw_request *request));

/* Within `serve`: a new reference to its context, which no other request will now be given. */
PyObject *context_keep(void);

/* In a later turn: calls `serve` in such a context. False with an exception. */
bool context_resume(PyObject *context, struct mw_request *request,
                    void (*serve)(struct mw_request *request));

/* Once the boot is over; when no request is in flight; and before the worker closes. */
void directory_remember(void);
void directory_restore(void);
void directory_release(void);
PyObject *directory_changed(PyObject *self, PyObject *none);

/* None if `code` is MW_OK; otherwise raises mwpool.Error with the runtime's reason. */
PyObject *request_outcome(enum mw_code code);

/* For the O& of PyArg_ParseTuple. */
int request_from_int(PyObject *handle, void *request);

#endif
