/* calls.h: the calls that this worker has made and that await answers. All under the lock. */
#ifndef MW_WORKER_CALLS_H
#define MW_WORKER_CALLS_H

#include <mwpool/service.h>

#include "worker/runtime.h"

/* Runs under the lock, on whichever thread reads the answer. */
typedef void call_hook(uint64_t cookie, const struct mw_answer *answer);

/* Calls a built-in method with one string, for the runtime's own ends. `hook` may be NULL. */
enum mw_code calls_ask(const char *method, const char *argument, call_hook *hook, uint64_t cookie);

/* Whoever reads a call as a stream. */
struct call_reader {
    uint64_t call;
    /* As a hook; it takes over each item, and then the answer. */
    void (*take)(struct call_reader *reader, struct mw_answer *answer, size_t size);
};

enum mw_code calls_open_stream(const struct mw_service_call *spec, struct call_reader *reader);

/* Cancels the call. Its reader hears no more. */
void calls_close_stream(const struct call_reader *reader);
void calls_note_item(uint64_t id, struct span item);

/* Copies a user's options, which may be NULL. */
enum mw_code calls_add_options(struct mw_service_call *spec, const struct mw_call_options *theirs);

/* One of `error` and `result` is empty. */
void calls_settle(uint64_t id, struct span error, struct span result);

/* Answers in the router's place: a call that never left, or all that it will never answer. */
void calls_fail(uint64_t id, enum mw_code code, const char *why);
void calls_fail_all(enum mw_code code, const char *why);

#endif
