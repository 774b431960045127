/* directory.c: put the working directory back to where the boot left it. Runs in a worker. Owns a
 * descriptor of that directory, which a rename or a switched link does not mislead.
 *
 * A system call for each request would cost a quick one a third of its time. So Python's chdir
 * says when it is called (_worker/directory.py), and one by C code is undone by going back
 * regardless, as often as that is cheap. */
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "native.h"

/* Some hundreds of times what fchdir takes. */
#define TRUSTED_NS (250 * MICROSECOND)

static int home = -1;
static int64_t trusted_until_ns;

void directory_remember(void)
{
    home = open(".", O_PATH | O_CLOEXEC);
    /* A directory that the worker may not enter is none that it could go back to. */
    if (home < 0 && errno != EACCES)
        mw_log(NULL, MW_LOG_WARNING, "cannot open the working directory, to put it back later: %s",
               strerror(errno));
}

void directory_restore(void)
{
    int64_t now_ns = clock_now_ns();

    if (now_ns < trusted_until_ns || home < 0)
        return;
    trusted_until_ns = now_ns + TRUSTED_NS;
    if (fchdir(home) == 0)
        return;

    int cause = errno;
    mw_log(NULL, MW_LOG_ERROR,
           "cannot go back to the working directory: %s; the worker will be replaced",
           strerror(cause));
    if (cause != EBADF && cause != ENOTDIR) /* or users' code has closed it, and it is not ours */
        (void)close(home);
    home = -1;
    mw_retire();
}

void directory_release(void)
{
    trusted_until_ns = 0;
    directory_restore(); /* what closes next was opened there */
    fd_close(&home);
}

PyObject *directory_changed(PyObject *self UNUSED, PyObject *none UNUSED)
{
    trusted_until_ns = 0;
    Py_RETURN_NONE;
}
