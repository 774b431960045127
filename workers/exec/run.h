/* run.h: run one command to its end, for one request. */
#ifndef MW_EXEC_RUN_H
#define MW_EXEC_RUN_H

#include <mwpool/worker.h>

#include "base/piped.h"
#include "base/tail.h"

struct run {
    char **argv;
    msgpack_object_bin input; /* what has yet to be written */
    size_t output_limit;

    struct buf output; /* the caller's to release */
    struct tail errors;
    struct piped_end end;
};

/* Blocks. MW_OK if the command ended by itself; MW_TOO_LARGE, MW_TIMEOUT or MW_CANCELLED if it was
 * killed; MW_HANDLER, with `end.error`, if it could not be run. No process of its remains. */
enum mw_code run_command(struct run *run, struct mw_request *request);

#endif
