/* report.c: answer a request whose Python code has failed, even if Python has no memory left to
 * say why. Runs in a worker. Owns a reserve of address space, for the worker's last steps. */
#include <sys/mman.h>

#include "native.h"

/* Never touched, so it counts only against limits such as RLIMIT_AS. Python takes 1M at a time. */
#define RESERVE_BYTES ((size_t)4 << 20)

static void *reserve = MAP_FAILED;

void report_reserve_memory(void)
{
    /* Without it, an answer may only lack its traceback. */
    reserve = mmap(NULL, RESERVE_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

PyObject *report_out_of_memory(PyObject *self UNUSED, PyObject *none UNUSED)
{
    if (reserve != MAP_FAILED)
        (void)munmap(reserve, RESERVE_BYTES); /* it cannot fail for a whole mapping */
    reserve = MAP_FAILED;
    if (!mw_host_is_stray())
        mw_retire();
    Py_RETURN_NONE;
}

bool report_if_out_of_memory(PyObject *exception)
{
    if (!PyErr_GivenExceptionMatches(exception, PyExc_MemoryError))
        return false;
    Py_DECREF(report_out_of_memory(NULL, NULL));
    return true;
}

static void answer_briefly(struct mw_request *request, enum failed_step step, bool out_of_memory)
{
    const char *type = out_of_memory ? "MemoryError" : "Exception";
    const char *why = out_of_memory ? "the worker is out of memory, and will be replaced"
                                    : "the request failed, and so did saying why";

    mw_log(request, MW_LOG_ERROR, "%s", why);
    MW_FAIL(request, .type = step == FAILED_ENCODING ? "bad_result" : type, .message = why);
}

void report_failure(struct mw_request *request, enum failed_step step, PyObject *exception,
                    PyObject *call)
{
    static const char *const functions[] = {
        [FAILED_DECODING] = "undecodable",
        [FAILED_RUNNING] = "call_failed",
        [FAILED_ENCODING] = "unencodable",
    };
    bool out_of_memory = report_if_out_of_memory(exception);
    PyObject *done = PyObject_CallMethod(template, functions[step], call != NULL ? "NOO" : "NO",
                                         PyLong_FromVoidPtr(request), exception, call);

    if (done == NULL && report_if_out_of_memory(PyErr_Occurred())) {
        out_of_memory = true;
        PyErr_Clear();
    } else {
        host_settle(done);
    }
    if (done == NULL && !mw_host_is_stray() && mw_info(request) != NULL)
        answer_briefly(request, step, out_of_memory);
    Py_DECREF(exception);
}
