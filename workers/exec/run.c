/* run.c: start a command, feed it and read it. Runs in a worker. Owns the three pipes. */
#include "run.h"

#include <errno.h>
#include <unistd.h>

#include "base/fd.h"
#include "tree.h"

/* A command may well end without reading its input. */
static void feed(struct run *run, struct pollfd *pipe)
{
    ssize_t written = run->input.size > 0 ? write(pipe->fd, run->input.ptr, run->input.size) : 0;

    if (written > 0) {
        run->input.ptr += written;
        run->input.size -= (uint32_t)written;
    }
    if (run->input.size == 0 || (written < 0 && errno != EAGAIN && errno != EINTR))
        fd_close(&pipe->fd);
}

/* Reads at most `reads` chunks from PIPED_OUTPUT or PIPED_ERRORS. */
static enum mw_code drain(struct run *run, struct pollfd *watched, int which, int reads)
{
    char chunk[PIPED_CHUNK_BYTES];

    for (; reads > 0 && watched[which].fd >= 0; reads--) {
        ssize_t size = read(watched[which].fd, chunk, sizeof(chunk));

        if (size < 0 && (errno == EAGAIN || errno == EINTR))
            break;
        if (size <= 0)
            fd_close(&watched[which].fd);
        else if (which == PIPED_ERRORS)
            tail_add(&run->errors, (struct span){chunk, (size_t)size});
        else if (run->output.size + (size_t)size <= run->output_limit)
            buf_append(&run->output, chunk, (size_t)size);
        else
            return MW_TOO_LARGE;
    }
    return run->output.failed ? MW_TOO_LARGE : MW_OK;
}

static enum mw_code drain_both(struct run *run, struct pollfd *watched, int reads)
{
    drain(run, watched, PIPED_ERRORS, reads);
    return drain(run, watched, PIPED_OUTPUT, reads);
}

static enum mw_code await_activity(struct mw_request *request, struct pollfd *watched)
{
    if (watched[PIPED_EXIT].fd >= 0 || watched[PIPED_OUTPUT].fd >= 0 ||
        watched[PIPED_ERRORS].fd >= 0)
        return mw_poll(request, watched, PIPED_COUNT, 0);
    (void)poll(NULL, 0, PIPED_EXIT_TICK_MS);
    return mw_cancelled(request) ? MW_CANCELLED : MW_OK;
}

static enum mw_code poll_command(struct run *run, struct mw_request *request,
                                 struct pollfd *watched, pid_t pid)
{
    enum mw_code code = MW_OK;

    while (code == MW_OK && !piped_has_ended(pid, &run->end)) {
        if (watched[PIPED_INPUT].fd >= 0)
            feed(run, &watched[PIPED_INPUT]);
        code = await_activity(request, watched);
        if (code == MW_OK)
            code = drain_both(run, watched, 1);
    }
    return code == MW_OK ? drain_both(run, watched, PIPED_LAST_READS_MAX) : code;
}

enum mw_code run_command(struct run *run, struct mw_request *request)
{
    struct pollfd watched[PIPED_COUNT];
    struct proc_table before = proc_children();
    pid_t pid = 0;

    run->end.error = piped_spawn(run->argv, watched, &pid);

    enum mw_code code = run->end.error == 0 ? poll_command(run, request, watched, pid) : MW_HANDLER;
    if (run->end.error == 0)
        tree_end(&before, pid);
    proc_table_release(&before);
    piped_close(watched);
    return run->end.error != 0 ? MW_HANDLER : code;
}
