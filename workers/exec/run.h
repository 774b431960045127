/* run.h: run one command to its end, for one request. */
#ifndef MW_EXEC_RUN_H
#define MW_EXEC_RUN_H

#include <mwpool/worker.h>

#include "base/buf.h"

enum {
    STDERR_TAIL_BYTES = 4096
};

struct run {
    char **argv;
    msgpack_object_bin input; /* what has yet to be written */
    size_t output_limit;

    struct buf output; /* the caller's to release */
    char errors[STDERR_TAIL_BYTES];
    size_t errors_size;
    int status; /* its exit status, if `signal` is 0 */
    int signal;
    int error; /* an errno */
};

/* Blocks. MW_OK if the command ended by itself; MW_TOO_LARGE, MW_TIMEOUT or MW_CANCELLED if it was
 * killed; MW_HANDLER, with `error`, if it could not be run. No process of its remains. */
enum mw_code run_command(struct run *run, struct mw_request *request);

#endif
