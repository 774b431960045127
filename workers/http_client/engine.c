/* engine.c: drive libcurl's transfers from the worker's loop. Runs in workers. Owns the multi
 * handle, and with it the connections that wait to be reused. */
#include "engine.h"

#include <ev.h>
#include <mwpool/worker.h>
#include <stdlib.h>

#define IDLE_CONNECTIONS_MAX 64L

struct engine {
    CURLM *multi;
    ev_timer timer;
    engine_callback *on_done;
};

static void advance(struct engine *engine, curl_socket_t fd, int ready)
{
    const CURLMsg *message;
    int count;
    CURLMcode code = curl_multi_socket_action(engine->multi, fd, ready, &count);

    /* Each transfer has a timer of its own, so those that this strands still end. */
    if (code != CURLM_OK) {
        mw_log(NULL, MW_LOG_ERROR, "libcurl failed: %s; replacing this worker",
               curl_multi_strerror(code));
        mw_retire();
    }
    while ((message = curl_multi_info_read(engine->multi, &count)) != NULL) {
        CURL *easy = message->easy_handle;
        CURLcode result = message->data.result;

        if (message->msg == CURLMSG_DONE) {
            engine_remove(engine, easy);
            engine->on_done(easy, result);
        }
    }
}

static void on_ready(struct ev_loop *loop, ev_io *io, int events)
{
    (void)loop;
    advance(io->data, io->fd,
            (events & EV_READ ? CURL_CSELECT_IN : 0) | (events & EV_WRITE ? CURL_CSELECT_OUT : 0));
}

static void on_timer(struct ev_loop *loop, ev_timer *timer, int events)
{
    (void)loop, (void)events;
    advance(timer->data, CURL_SOCKET_TIMEOUT, 0);
}

static int watch_socket(CURL *easy, curl_socket_t fd, int wanted, void *context, void *watcher)
{
    struct engine *engine = context;
    ev_io *io = watcher;

    (void)easy;
    if (io != NULL)
        ev_io_stop(mw_loop(), io);
    if (wanted == CURL_POLL_REMOVE) {
        free(io);
        return 0;
    }
    if (io == NULL && (io = malloc(sizeof(*io))) == NULL)
        return -1;
    curl_multi_assign(engine->multi, fd, io);
    ev_io_init(io, on_ready, fd,
               (wanted & CURL_POLL_IN ? EV_READ : 0) | (wanted & CURL_POLL_OUT ? EV_WRITE : 0));
    io->data = engine;
    ev_io_start(mw_loop(), io);
    return 0;
}

static int set_timer(CURLM *multi, long wait_ms, void *context)
{
    struct engine *engine = context;

    (void)multi;
    ev_timer_stop(mw_loop(), &engine->timer);
    if (wait_ms >= 0) {
        /* On a stale clock the timer would fire early, and libcurl would not ask again. */
        ev_now_update(mw_loop());
        ev_timer_set(&engine->timer, (double)wait_ms / 1000, 0);
        ev_timer_start(mw_loop(), &engine->timer);
    }
    return 0;
}

struct engine *engine_open(engine_callback *on_done)
{
    CURLcode code = curl_global_init(CURL_GLOBAL_DEFAULT);

    if (code != CURLE_OK) {
        mw_boot_error("cannot start libcurl: %s", curl_easy_strerror(code));
        return NULL;
    }

    struct engine *engine = calloc(1, sizeof(*engine));
    if (engine == NULL || (engine->multi = curl_multi_init()) == NULL) {
        mw_boot_error("cannot start libcurl: out of memory");
        free(engine);
        return NULL;
    }
    engine->on_done = on_done;
    ev_init(&engine->timer, on_timer);
    engine->timer.data = engine;
    curl_multi_setopt(engine->multi, CURLMOPT_SOCKETFUNCTION, watch_socket);
    curl_multi_setopt(engine->multi, CURLMOPT_SOCKETDATA, engine);
    curl_multi_setopt(engine->multi, CURLMOPT_TIMERFUNCTION, set_timer);
    curl_multi_setopt(engine->multi, CURLMOPT_TIMERDATA, engine);
    curl_multi_setopt(engine->multi, CURLMOPT_MAXCONNECTS, IDLE_CONNECTIONS_MAX);
    return engine;
}

/* No curl_global_cleanup: an abandoned name lookup may still be running on its thread. */
void engine_close(struct engine *engine)
{
    curl_multi_cleanup(engine->multi);
    ev_timer_stop(mw_loop(), &engine->timer);
    free(engine);
}

bool engine_add(struct engine *engine, CURL *easy)
{
    return curl_multi_add_handle(engine->multi, easy) == CURLM_OK;
}

void engine_remove(struct engine *engine, CURL *easy)
{
    curl_multi_remove_handle(engine->multi, easy);
}
