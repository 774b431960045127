/* offload.c: run conversions on a thread, one at a time, which bounds the memory that their trees
 * take. Runs in the gateway. Only the loop touches the queue; a thread has its one task. */
#include "services/gateway/offload.h"

#include <ev.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/queue.h>

#include "services/gateway/connection.h"

struct task {
    struct exchange *exchange;
    conversion_step *convert, *finish;
    struct conversion conversion;
    STAILQ_ENTRY(task) entry;
};

static STAILQ_HEAD(, task) queue = STAILQ_HEAD_INITIALIZER(queue);
static struct task *running;
static pthread_t thread;
static struct ev_loop *main_loop; /* NULL once closed */
static ev_async converted;

static void *run(void *context)
{
    struct task *task = context;

    task->convert(task->exchange, &task->conversion);
    ev_async_send(main_loop, &converted);
    return NULL;
}

static void finish_task(struct task *task)
{
    task->finish(task->exchange, &task->conversion);
    free(task);
}

static void start_next(void)
{
    while (running == NULL && !STAILQ_EMPTY(&queue)) {
        struct task *task = STAILQ_FIRST(&queue);

        STAILQ_REMOVE_HEAD(&queue, entry);
        if (main_loop == NULL || connection_is_gone(task->exchange->connection)) {
            finish_task(task);
        } else if (pthread_create(&thread, NULL, run, task) == 0) {
            running = task;
        } else {
            task->convert(task->exchange, &task->conversion);
            finish_task(task);
        }
    }
}

static void collect(void)
{
    struct task *task = running;

    if (task == NULL)
        return;
    pthread_join(thread, NULL);
    running = NULL;
    finish_task(task);
}

static void on_converted(struct ev_loop *loop, ev_async *watcher, int events)
{
    (void)loop, (void)watcher, (void)events;
    collect();
    start_next();
}

void offload(struct exchange *exchange, conversion_step *convert, conversion_step *finish)
{
    struct conversion skipped = {.code = MW_CANCELLED, .why = {"the connection is closing"}};
    struct task *task = malloc(sizeof(*task));

    if (task == NULL) {
        convert(exchange, &skipped);
        finish(exchange, &skipped);
        return;
    }
    *task = (struct task){exchange, convert, finish, skipped};
    STAILQ_INSERT_TAIL(&queue, task, entry);
    start_next();
}

void offload_open(struct ev_loop *loop)
{
    main_loop = loop;
    ev_async_init(&converted, on_converted);
    ev_async_start(loop, &converted);
}

void offload_close(void)
{
    collect();
    ev_async_stop(main_loop, &converted);
    main_loop = NULL;
    start_next();
}
