/* client.h: libmwpool, which calls a pool from C. Build with `pkg-config --cflags --libs mwpool`.
 *
 * A client is one connection, made when first needed and again whenever it is lost. Any thread
 * may use it. In a forked child it abandons the parent's connection, calls and subscriptions, and
 * connects afresh. Only functions marked "Blocks" wait, always with a deadline, and no callback
 * runs while they do. Callbacks run only in mw_client_step and mw_client_close, one at a time, and
 * may use every function here.
 *
 * `params` is one MessagePack array or map, or NULL for no arguments. Arguments are copied. */
#ifndef MWPOOL_CLIENT_H
#define MWPOOL_CLIENT_H

#include <mwpool/answer.h>

#ifdef __cplusplus
extern "C" {
#endif

struct ev_loop;
struct mw_client;

/* Set `size` to the struct's size. Members left 0 take their defaults, as does a NULL struct. */
struct mw_client_options {
    size_t size;
    uint32_t timeout_ms; /* of a call that names none; 60 s */
    /* Do not wait for a server to appear: when connecting fails, calls end at once with
     * MW_DISCONNECTED and `started` false. */
    bool fail_fast;
    size_t max_message;      /* 64M, in either direction */
    size_t max_pending;      /* unanswered calls, open streams and unsent notifications; 65536 */
    size_t max_pending_size; /* their bytes; 256M */
    size_t max_event_size;   /* bytes of events that wait in one subscription; 16M */
    /* CURVE, for ZeroMQ endpoints: 40 characters of Z85 each. Give both or neither. */
    const char *curve_server_key; /* the server's public key */
    const char *curve_secret_key; /* this client's secret key */
};

struct mw_client_call_options {
    size_t size;
    uint32_t timeout_ms;
    const char *const *meta; /* key, value, key, value, ..., NULL */
    const void *kwargs;      /* named arguments beside an array of params: a MessagePack map */
    size_t kwargs_size;
};

/* Why the last function that failed on this thread did, as a sentence. */
MW_PUBLIC const char *mw_client_error(void);

/* `endpoint` is unix:PATH, tcp://HOST:PORT, zmq+ipc://PATH or zmq+tcp://HOST:PORT. Does no I/O.
 * NULL if the endpoint or the options are wrong. */
MW_PUBLIC struct mw_client *mw_client_open(const char *endpoint,
                                           const struct mw_client_options *options);

/* Ends each pending call with MW_CANCELLED and frees the client. Blocks for at most a second, and
 * only to hand over notifications, events and cancellations. While a callback is running, the
 * remaining ones run after it has returned. Accepts NULL. */
MW_PUBLIC void mw_client_close(struct mw_client *client);

/* Blocks until the answer, which is never NULL. Free it with mw_answer_free. */
MW_PUBLIC struct mw_answer *mw_client_call(struct mw_client *client, const char *method,
                                           const void *params, size_t params_size,
                                           const struct mw_client_call_options *options);

/* After MW_OK the callback runs exactly once; after any other code, never. `call` may be NULL. */
MW_PUBLIC enum mw_code mw_client_start(struct mw_client *client, const char *method,
                                       const void *params, size_t params_size,
                                       const struct mw_client_call_options *options,
                                       mw_answer_callback *callback, void *context, uint32_t *call);

/* The call's callback still runs, with MW_CANCELLED unless its answer was on the way. For a stream,
 * that comes after the items that had been sent. */
MW_PUBLIC void mw_client_cancel(struct mw_client *client, uint32_t call);

/* Starts a stream. After MW_OK each item, as mw_answer_is_item tells, and at last the one answer go
 * to the callback or, if that is NULL, wait for mw_client_next_item. About 1M of them wait here;
 * then the handler does. A `timeout_ms` in the options bounds the whole stream. Without one, the
 * client's bounds the wait for each item. With a callback, `stream` may be NULL. */
MW_PUBLIC enum mw_code mw_client_stream(struct mw_client *client, const char *method,
                                        const void *params, size_t params_size,
                                        const struct mw_client_call_options *options,
                                        mw_answer_callback *callback, void *context,
                                        uint32_t *stream);

/* Blocks until the next item, or else the answer, with which the stream is gone. Never NULL. Free
 * it with mw_answer_free. */
MW_PUBLIC struct mw_answer *mw_client_next_item(struct mw_client *client, uint32_t stream);

/* While a stream is paused its callback does not run: for one that has nowhere to put an item. */
MW_PUBLIC void mw_client_pause_stream(struct mw_client *client, uint32_t stream, bool paused);

/* Leaves a stream before its answer: cancels it, and drops what has come. No callback follows. Does
 * nothing if the stream is gone. */
MW_PUBLIC void mw_client_close_stream(struct mw_client *client, uint32_t stream);

/* A call that is never answered. */
MW_PUBLIC enum mw_code mw_client_notify(struct mw_client *client, const char *method,
                                        const void *params, size_t params_size);

/* `data` is one MessagePack value, or NULL for nil. MW_OVERLOADED if there is no room. */
MW_PUBLIC enum mw_code mw_client_fire(struct mw_client *client, const char *tag, const void *data,
                                      size_t data_size);

/* Blocks until the server has read all that was sent so far. MW_DISCONNECTED if a notification or
 * an event may have been lost since the last flush. A timeout of 0 is the client's, as for a call.
 */
MW_PUBLIC enum mw_code mw_client_flush(struct mw_client *client, uint32_t timeout_ms);

/* Events whose tag matches `glob` go to the callback or, if that is NULL, wait for
 * mw_client_next_event. The subscription is renewed on each new connection, and the gap reported.
 */
MW_PUBLIC enum mw_code mw_client_subscribe(struct mw_client *client, const char *glob,
                                           mw_event_callback *callback, void *context,
                                           uint32_t *subscription);

/* Blocks until the server has taken the subscription, or has refused it. Here and in
 * mw_client_next_event, a timeout of 0 looks only at what has already arrived. */
MW_PUBLIC enum mw_code mw_client_confirm(struct mw_client *client, uint32_t subscription,
                                         uint32_t timeout_ms);

/* Blocks until the next event or gap, to be freed with mw_event_free; MW_TIMEOUT if none came.
 * A refused subscription gives the server's code; with `fail_fast`, no server is MW_DISCONNECTED.
 */
MW_PUBLIC enum mw_code mw_client_next_event(struct mw_client *client, uint32_t subscription,
                                            uint32_t timeout_ms, struct mw_event **event);

MW_PUBLIC void mw_client_unsubscribe(struct mw_client *client, uint32_t subscription);

/* For any poll loop: wait for these events on this descriptor, for at most this many milliseconds
 * (-1 if nothing is pending), then step. The descriptor stays the same across reconnections, but
 * not across a fork; it is -1 if it could not be made. */
MW_PUBLIC int mw_client_fd(struct mw_client *client);
MW_PUBLIC short mw_client_events(struct mw_client *client);
MW_PUBLIC int mw_client_timeout(struct mw_client *client);

/* Does a bounded amount of I/O without waiting, then runs the callbacks that are due. */
MW_PUBLIC void mw_client_step(struct mw_client *client);

/* Lets a libev loop do the stepping, until the client is closed or `loop` is NULL. Attach and
 * close on the loop's own thread. */
MW_PUBLIC enum mw_code mw_client_attach(struct mw_client *client, struct ev_loop *loop);

#ifdef __cplusplus
}
#endif

#endif
