/* worker.h: write handlers in C. A module is a shared object that links to nothing of mwpool's:
 *
 *     static void add(struct mw_request *request)
 *     {
 *         double a, b;
 *
 *         if (MW_ARGS(request, MW_ARG(a), MW_ARG(b)))
 *             mw_return(request, mw_double(a + b));
 *     }
 *
 *     MW_MODULE(.methods = MW_METHODS({.name = "calc.add", .handler = add}));
 *
 * Functions belong to the worker's main thread unless they are marked "any thread". One that is
 * misused does no harm: it returns a code other than MW_OK (or false, or NULL), logs why, and
 * leaves the same sentence in mw_last_error.
 *
 * A module keeps working with later releases: a struct that it fills in either carries its size or
 * never grows. Names that end in an underscore are not for use. */
#ifndef MWPOOL_WORKER_H
#define MWPOOL_WORKER_H

#include <msgpack.h>
#include <mwpool/answer.h>
#include <mwpool/error.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

#define MW_PRINTF(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))

struct ev_loop;
struct pollfd;

/* A handle, not an address: it is safe to use after its request has ended. All that was read from
 * a request lasts until it is answered, or until its handler returns if that is later. */
struct mw_request;

/* ---- Modules ---- */

struct mw_method {
    const char *name;
    void (*handler)(struct mw_request *request);
    const char *doc;
    void *context; /* for mw_context */

    /* A blocking handler answers before it returns. A deferred one returns quickly, and answers
     * later from a callback or a thread. */
    bool deferred;
    bool idempotent; /* it may be run again when its worker is lost */

    /* 0 leaves each of these to the settings, which also override them. */
    uint32_t max_in_flight;
    int64_t timeout_ms;
    int64_t stall_timeout_ms;
    int64_t kill_on_cancel_ms;

    bool typed_; /* see service.h */

    /* With a `batch`, the handler takes up to so many calls at once; see "Batches" below. A call
     * waits at most `batch_wait_us` for its batch to fill. The settings override both. */
    int64_t batch_wait_us;
    uint32_t batch;

    bool streams; /* it answers with mw_yield, so with no item it gives an empty list */

    bool marks_streams_;        /* see service.h */
    msgpack_object_bin schema_; /* see service.h */
    bool site_;                 /* see service.h */
    uint32_t concurrency_;      /* see service.h */
};

/* Resources open in the order given, shared ones first, and close in reverse on every way out. */
struct mw_resource {
    const char *name;
    void *(*open)(void *context); /* the handle; or NULL, after mw_boot_error */
    void (*close)(void *handle, void *context);
    void *context;
    bool shared; /* opened once, before the fork, rather than by each worker */
};

struct mw_module {
    size_t size, method_size, resource_size; /* set by MW_MODULE */
    const struct mw_method *methods;         /* each list ends at an entry with no name */
    const struct mw_resource *resources;
    bool (*load)(void);     /* may add methods and resources; false after mw_boot_error */
    void (*draining)(void); /* once, when this worker knows that it will start nothing more */
    bool (*drained)(void);  /* at close the loop turns until this holds, for half close_timeout */
};

#define MW_METHODS(...) ((const struct mw_method[]){__VA_ARGS__, {.name = NULL}})
#define MW_RESOURCES(...) ((const struct mw_resource[]){__VA_ARGS__, {.name = NULL}})
#define MW_MODULE(...)                                                                             \
    extern MW_PUBLIC const struct mw_module mw_module;                                             \
    const struct mw_module mw_module = {.size = sizeof(struct mw_module),                          \
                                        .method_size = sizeof(struct mw_method),                   \
                                        .resource_size = sizeof(struct mw_resource),               \
                                        __VA_ARGS__}

/* While loading: `size` is the sizeof the struct, which is copied with its strings. A failure
 * fails the boot. */
MW_PUBLIC bool mw_add_method(const struct mw_method *method, size_t size);
MW_PUBLIC bool mw_add_resource(const struct mw_resource *resource, size_t size);

/* Says why a load or an open is failing. The first line is the summary. */
MW_PUBLIC void mw_boot_error(const char *format, ...) MW_PRINTF(1);

/* The open handle. A handler's forked child gets a per-worker resource opened afresh. Any thread,
 * in the worker itself. */
MW_PUBLIC void *mw_resource(const char *name);

/* The pool's "config", its name ("pool") or its "max_message". Other names are not for modules.
 * Any thread. */
MW_PUBLIC msgpack_object mw_setting(const char *name);

/* The worker's libev loop, from the opening of per-worker resources on. Never run it yourself. */
MW_PUBLIC struct ev_loop *mw_loop(void);

/* ---- Values: msgpack-c's objects, which point to their contents and own nothing ---- */

static inline msgpack_object mw_nil(void)
{
    msgpack_object nil;

    memset(&nil, 0, sizeof(nil));
    nil.type = MSGPACK_OBJECT_NIL;
    return nil;
}

MW_PUBLIC msgpack_object mw_bool(bool value);
MW_PUBLIC msgpack_object mw_int(int64_t value);
MW_PUBLIC msgpack_object mw_double(double value);
MW_PUBLIC msgpack_object mw_text(const char *text); /* NULL is nil */
MW_PUBLIC msgpack_object mw_string(const char *text, size_t size);
MW_PUBLIC msgpack_object mw_bytes(const void *data, size_t size);
MW_PUBLIC msgpack_object mw_array(const msgpack_object *items, size_t count);
MW_PUBLIC msgpack_object mw_map(const msgpack_object_kv *members, size_t count);

/* One value that is already MessagePack, such as a msgpack_packer's output. It may stand wherever
 * this header takes a value, and is checked, then copied as it is. */
MW_PUBLIC msgpack_object mw_encoded(const void *data, size_t size);

/* MW_ARRAY(mw_int(1), mw_nil()) and MW_MAP({mw_text("id"), mw_int(7)}), to the block's end. */
#define MW_LIST_(type, ...)                                                                        \
    (const type[]){__VA_ARGS__}, sizeof((const type[]){__VA_ARGS__}) / sizeof(type)
#define MW_ARRAY(...) mw_array(MW_LIST_(msgpack_object, __VA_ARGS__))
#define MW_MAP(...) mw_map(MW_LIST_(msgpack_object_kv, __VA_ARGS__))

/* A string must be UTF-8; other text goes as bytes. */
MW_PUBLIC bool mw_is_utf8(const char *text, size_t size);

/* The value of a string key; nil if there is none, or if `map` is no map. */
MW_PUBLIC msgpack_object mw_member(msgpack_object map, const char *key);

/* ---- Reading a request ---- */

enum mw_type {
    MW_TYPE_ANY,    /* msgpack_object */
    MW_TYPE_BOOL,   /* bool */
    MW_TYPE_INT,    /* int */
    MW_TYPE_INT64,  /* int64_t */
    MW_TYPE_UINT64, /* uint64_t */
    MW_TYPE_DOUBLE, /* double, from any number */
    MW_TYPE_TEXT,   /* const char *, from a string with no NUL in it */
    MW_TYPE_BYTES,  /* msgpack_object_bin, from binary or a string */
    MW_TYPE_ARRAY,  /* msgpack_object_array */
    MW_TYPE_MAP,    /* msgpack_object_map */
    MW_TYPE_REST,   /* last, and no variable: further arguments are allowed */
};

struct mw_arg {
    const char *name;
    void *variable;
    enum mw_type type;
    bool optional; /* if it is missing or nil, the variable keeps its value */
};

/* Fills variables from arguments given by position or by name. If they do not fit, it answers
 * `bad_request` with the reason and returns false; so call it before doing anything. */
MW_PUBLIC bool mw_args(struct mw_request *request, const struct mw_arg *args, size_t count);

/* The same, taking each argument's name and type from its variable. */
#define MW_ARGS(request, ...) mw_args(request, MW_LIST_(struct mw_arg, __VA_ARGS__))
/* clang-format off */
#define MW_ARG(variable) {#variable, &(variable), MW_TYPE_OF_(variable), false}
#define MW_OPTIONAL(variable) {#variable, &(variable), MW_TYPE_OF_(variable), true}
#define MW_REST {"", NULL, MW_TYPE_REST, true}
#define MW_TYPE_OF_(variable) _Generic(&(variable),                                                \
    msgpack_object *: MW_TYPE_ANY,          bool *: MW_TYPE_BOOL,                                  \
    int *: MW_TYPE_INT,                     int64_t *: MW_TYPE_INT64,                              \
    uint64_t *: MW_TYPE_UINT64,             double *: MW_TYPE_DOUBLE,                              \
    const char **: MW_TYPE_TEXT,            msgpack_object_bin *: MW_TYPE_BYTES,                   \
    msgpack_object_array *: MW_TYPE_ARRAY,  msgpack_object_map *: MW_TYPE_MAP)
/* clang-format on */

/* All the arguments, an array or a map: decoded, or as MessagePack. Here, in answers and in events,
 * a value that Python sent with its type, such as a UUID or an array, has its plain spelling. */
MW_PUBLIC msgpack_object mw_params(struct mw_request *request);
MW_PUBLIC const void *mw_params_bytes(struct mw_request *request, size_t *size);

/* Later releases may add members at the end. */
struct mw_info {
    const char *id;
    const char *method;
    unsigned attempt;    /* from 1 */
    int64_t waited_ns;   /* from its arrival to this start */
    int64_t deadline_ns; /* on CLOCK_MONOTONIC: its timeout, or its caller's deadline if sooner */
    msgpack_object meta; /* a map of strings, perhaps empty */
    const char *job;     /* the id of the job that this is an attempt at; NULL for a direct call */
};

/* NULL, with no complaint, once the request has ended. */
MW_PUBLIC const struct mw_info *mw_info(struct mw_request *request);

/* Its method's `context`. */
MW_PUBLIC void *mw_context(struct mw_request *request);

/* Whether nobody waits for the answer any more. It must still be given, to let go. Any thread. */
MW_PUBLIC bool mw_cancelled(struct mw_request *request);

/* Runs `callback` from the loop, once, if the request is cancelled before it is answered. */
typedef void mw_cancel_callback(void *context, struct mw_request *request);
MW_PUBLIC enum mw_code mw_on_cancel(struct mw_request *request, mw_cancel_callback *callback,
                                    void *context);

/* ---- Answering: exactly one of these for each request, from any thread. A value that cannot be
 * sent ends the request too, with an error that says why. ---- */

MW_PUBLIC enum mw_code mw_return(struct mw_request *request, msgpack_object result);

/* A `handler` error. `type` is for programs to tell errors apart. */
MW_PUBLIC enum mw_code mw_fail(struct mw_request *request, const char *type, const char *format,
                               ...) MW_PRINTF(3);

struct mw_failure {
    size_t size;       /* sizeof(struct mw_failure) */
    enum mw_code code; /* MW_HANDLER if 0 */
    bool not_started;  /* with MW_BAD_REQUEST, MW_NOT_FOUND or MW_TOO_LARGE: it had no effect */
    const char *message, *type, *traceback;
    msgpack_object data;
    unsigned status; /* for a caller over HTTP: 400 to 599, or 0 for the code's own */
};

MW_PUBLIC enum mw_code mw_fail_with(struct mw_request *request, const struct mw_failure *failure);
#define MW_FAIL(request, ...)                                                                      \
    mw_fail_with(request, &(struct mw_failure){.size = sizeof(struct mw_failure), __VA_ARGS__})

/* Answers with a nested call's result or error. */
MW_PUBLIC enum mw_code mw_pass_on(struct mw_request *request, const struct mw_answer *answer);

/* This attempt had no effect: slow the method down, and try the request again. */
MW_PUBLIC enum mw_code mw_throttled(struct mw_request *request);

/* ---- Streams: items, and then the one answer. A result other than nil is the last item. A caller
 * that has not asked for a stream gets the list of the items as the result. ---- */

/* Sends an item. While the reader is behind, it then waits, and that time counts towards no limit.
 * Any code but MW_OK means stop, and answer: it is MW_CANCELLED when nobody reads any more. An item
 * that cannot be sent ends the request, as a result would. Any thread.
 *
 * On the main thread it waits for the reader only in a blocking handler. Elsewhere there, with no
 * room, it sends nothing and is MW_OVERLOADED: use the next two. */
MW_PUBLIC enum mw_code mw_yield(struct mw_request *request, msgpack_object item);

/* Whether mw_yield would send now. False once the request is cancelled. Any thread. */
MW_PUBLIC bool mw_has_room(struct mw_request *request);

/* Runs `callback` from the loop, once, when there is room or the request is cancelled; in the next
 * turn, if that is so already. After this call mw_yield waits for no reader on the main thread, and
 * a blocking handler may return unanswered: the loop turns, but the worker starts nothing else. */
typedef void mw_room_callback(void *context, struct mw_request *request);
MW_PUBLIC enum mw_code mw_on_room(struct mw_request *request, mw_room_callback *callback,
                                  void *context);

/* ---- Batches. Each caller of a method with a `batch` gives one argument. The handler's request
 * stands for them all: its one argument is the array of theirs, and its result is the array of
 * their results, in that order. Its failure is that of each member that has no answer yet. It is
 * cancelled when all of those are. ---- */

/* How many members it has; 0 if the request is no batch. */
MW_PUBLIC size_t mw_batch_size(struct mw_request *request);

/* One caller's own request, to read and to answer by itself; NULL once it has been answered. The
 * batch's result still has a place for such a member, which is ignored. The batch must be answered
 * even when all its members have been. */
MW_PUBLIC struct mw_request *mw_batch_member(struct mw_request *request, size_t index);

/* ---- While a request runs ---- */

/* Restarts stall_timeout, and publishes `data` unless it is nil. Never blocks. Any thread. */
MW_PUBLIC enum mw_code mw_progress(struct mw_request *request, msgpack_object data);

/* What kind of work this request turned out to be. Members left 0 change nothing. */
struct mw_description {
    size_t size; /* sizeof(struct mw_description) */
    const char *label;
    int64_t timeout_ms; /* from the attempt's start */
    bool idempotent, not_idempotent;
    uint32_t max_in_flight;  /* of the label */
    const void *error_reply; /* for an opaque listener; with a size of 0, errors send nothing */
    size_t error_reply_size;
};

/* It holds even if the worker then dies. With max_in_flight, call it before any effect: on
 * MW_OVERLOADED the request has gone back to the queue, and the handler must just return. */
MW_PUBLIC enum mw_code mw_describe(struct mw_request *request,
                                   const struct mw_description *description);
#define MW_DESCRIBE(request, ...)                                                                  \
    mw_describe(request,                                                                           \
                &(struct mw_description){.size = sizeof(struct mw_description), __VA_ARGS__})

/* This worker starts nothing more, and is replaced once its requests are answered. */
MW_PUBLIC enum mw_code mw_retire(void);

/* Says whose code holds the loop from now on, and so who is blamed for a wedge or a crash; NULL
 * is nobody. Call it first and last in a libev callback that works for a request. Handlers and the
 * callbacks of this header need not. An answer, or the end of the loop's turn, ends the hold. */
MW_PUBLIC void mw_hold(struct mw_request *request);

/* Blocks like poll(2), but ends with MW_CANCELLED when the request is cancelled, and MW_TIMEOUT
 * just before its deadline, or after `timeout_ms` unless that is 0. */
MW_PUBLIC enum mw_code mw_poll(struct mw_request *request, struct pollfd *fds, size_t count,
                               int64_t timeout_ms);

/* ---- Calling other methods. A call inherits the deadline, cancellation and meta of `parent`,
 * and is cancelled when that ends. With a NULL parent it inherits nothing. ---- */

struct mw_call_options {
    size_t size; /* sizeof(struct mw_call_options) */
    int64_t timeout_ms;
    msgpack_object meta; /* a map of strings, in place of the parent's */
};

/* Blocks the worker until the answer, which is never NULL and is the caller's to free. `params`
 * is an array, a map, or nil for none. `options` may be NULL. */
MW_PUBLIC struct mw_answer *mw_call(struct mw_request *parent, const char *method,
                                    msgpack_object params, const struct mw_call_options *options);

/* On MW_OK, `callback` runs from the loop exactly once, and the answer lasts until it returns.
 * `call`, unless NULL, receives a number for mw_call_cancel. */
MW_PUBLIC enum mw_code mw_call_start(struct mw_request *parent, const char *method,
                                     msgpack_object params, const struct mw_call_options *options,
                                     mw_answer_callback *callback, void *context, uint64_t *call);

/* The callback still runs, with `cancelled` unless the answer was on its way. */
MW_PUBLIC enum mw_code mw_call_cancel(uint64_t call);

/* Reads another method's stream. It inherits cancellation and meta, but no deadline: each item
 * must come within that method's timeout, and all within `timeout_ms` if the options give one.
 * `ready`, unless NULL, runs from the loop when something has come since mw_stream_next last gave
 * NULL, or since the start. */
struct mw_stream;
typedef void mw_stream_callback(void *context, struct mw_stream *stream);
MW_PUBLIC enum mw_code mw_stream_start(struct mw_request *parent, const char *method,
                                       msgpack_object params, const struct mw_call_options *options,
                                       mw_stream_callback *ready, void *context,
                                       struct mw_stream **stream);

/* The next item, as mw_answer_is_item tells, and at last the answer; each is the caller's to free.
 * If nothing has come, it blocks the worker; or with a `ready` callback, it gives NULL. */
MW_PUBLIC struct mw_answer *mw_stream_next(struct mw_stream *stream);

/* Needed for every stream. Cancels it unless it has ended. No callback follows. Accepts NULL. */
MW_PUBLIC void mw_stream_close(struct mw_stream *stream);

/* ---- Events ---- */

/* Never blocks: with no room it is MW_OVERLOADED, and is counted. Tags that start with "mwpool/"
 * are the pool's own. Any thread. */
MW_PUBLIC enum mw_code mw_fire(const char *tag, msgpack_object data);

/* Subscribes, ahead of whatever this worker fires or calls next. With no callback, events are
 * kept, within a bound, for mw_next_event. `subscription`, unless NULL, receives its number. */
MW_PUBLIC enum mw_code mw_subscribe(const char *glob, mw_event_callback *callback, void *context,
                                    uint64_t *subscription);
MW_PUBLIC enum mw_code mw_unsubscribe(uint64_t subscription);

/* Blocks for the next event or gap, which is the caller's to free. It ends early as mw_poll does.
 * `request` may be NULL. */
MW_PUBLIC enum mw_code mw_next_event(struct mw_request *request, uint64_t subscription,
                                     int64_t timeout_ms, struct mw_event **event);

/* ---- Logging; any thread ---- */

enum mw_log_level {
    MW_LOG_DEBUG,
    MW_LOG_INFO,
    MW_LOG_WARNING,
    MW_LOG_ERROR,
};

/* A line in the pool's log, tagged with the request; if that is NULL, with the loop's holder. */
MW_PUBLIC void mw_log(struct mw_request *request, enum mw_log_level level, const char *format, ...)
    MW_PRINTF(3);

/* Why this thread's last failed use of this header failed. */
MW_PUBLIC const char *mw_last_error(void);

#ifdef __cplusplus
}
#endif

#endif
