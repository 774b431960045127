/* engine.c: drive libcurl's transfers from the worker's loop. Runs in workers. Owns the multi
 * handle, and with it the connections that wait to be reused. */
#include "engine.h"

#include <ev.h>
#include <mwpool/worker.h>
#include <stdlib.h>

#include "base/util.h"

#define IDLE_CONNECTIONS_MAX 64L

static CURLM *multi;
static ev_timer timer;
static engine_callback *on_done;

static void advance(curl_socket_t fd, int ready)
{
    const CURLMsg *message;
    int count;
    CURLMcode code = curl_multi_socket_action(multi, fd, ready, &count);

    /* Each transfer has a timer of its own, so those that this strands still end. */
    if (code != CURLM_OK) {
        mw_log(NULL, MW_LOG_ERROR, "libcurl failed: %s; replacing this worker",
               curl_multi_strerror(code));
        mw_retire();
    }
    while ((message = curl_multi_info_read(multi, &count)) != NULL) {
        CURL *easy = message->easy_handle;
        CURLcode result = message->data.result;

        if (message->msg == CURLMSG_DONE) {
            engine_remove(easy);
            on_done(easy, result);
        }
    }
}

static void on_ready(struct ev_loop *loop UNUSED, ev_io *io, int events)
{
    advance(io->fd,
            (events & EV_READ ? CURL_CSELECT_IN : 0) | (events & EV_WRITE ? CURL_CSELECT_OUT : 0));
}

static void on_timer(struct ev_loop *loop UNUSED, ev_timer *watcher UNUSED, int events UNUSED)
{
    advance(CURL_SOCKET_TIMEOUT, 0);
}

static int watch_socket(CURL *easy UNUSED, curl_socket_t fd, int wanted, void *context UNUSED,
                        void *watcher)
{
    ev_io *io = watcher;

    if (io != NULL)
        ev_io_stop(mw_loop(), io);
    if (wanted == CURL_POLL_REMOVE) {
        free(io);
        return 0;
    }
    if (io == NULL && (io = malloc(sizeof(*io))) == NULL)
        return -1;
    curl_multi_assign(multi, fd, io);
    ev_io_init(io, on_ready, fd,
               (wanted & CURL_POLL_IN ? EV_READ : 0) | (wanted & CURL_POLL_OUT ? EV_WRITE : 0));
    ev_io_start(mw_loop(), io);
    return 0;
}

static int set_timer(CURLM *same UNUSED, long wait_ms, void *context UNUSED)
{
    ev_timer_stop(mw_loop(), &timer);
    if (wait_ms >= 0) {
        ev_timer_set(&timer, (double)wait_ms / 1000, 0);
        /* mw_loop updates the clock. On a stale one the timer would fire early, and libcurl would
         * not ask again. */
        ev_timer_start(mw_loop(), &timer);
    }
    return 0;
}

void *engine_open(engine_callback *callback)
{
    CURLcode code = curl_global_init(CURL_GLOBAL_DEFAULT);

    multi = code == CURLE_OK ? curl_multi_init() : NULL;
    if (multi == NULL) {
        mw_boot_error("cannot start libcurl: %s",
                      code != CURLE_OK ? curl_easy_strerror(code) : "out of memory");
        return NULL;
    }
    on_done = callback;
    ev_init(&timer, on_timer);
    curl_multi_setopt(multi, CURLMOPT_SOCKETFUNCTION, watch_socket);
    curl_multi_setopt(multi, CURLMOPT_TIMERFUNCTION, set_timer);
    curl_multi_setopt(multi, CURLMOPT_MAXCONNECTS, IDLE_CONNECTIONS_MAX);
    return multi;
}

/* No curl_global_cleanup: an abandoned name lookup may still be running on its thread. */
void engine_close(void *handle UNUSED, void *context UNUSED)
{
    curl_multi_cleanup(multi);
    ev_timer_stop(mw_loop(), &timer);
}

bool engine_add(CURL *easy)
{
    return curl_multi_add_handle(multi, easy) == CURLM_OK;
}

void engine_remove(CURL *easy)
{
    curl_multi_remove_handle(multi, easy);
}
