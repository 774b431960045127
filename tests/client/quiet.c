/* quiet.c: wait until this process's other threads have nothing left to do. */
#include <glob.h>
#include <poll.h>
#include <stdio.h>
#include <unistd.h>

#include "check.h"

enum {
    AWAKE = -1
};

/* How often the thread has gone to sleep, or AWAKE. */
static long count_sleeps(const char *status_path)
{
    static const char field[] = "\nvoluntary_ctxt_switches:";
    char status[8192] = {0};
    FILE *file = fopen(status_path, "re");

    CHECK(file != NULL && fread(status, 1, sizeof status - 1, file) > 0 && fclose(file) == 0);

    const char *sleeps = strstr(status, field);
    CHECK(sleeps != NULL);
    return strstr(status, "\nState:\tS") != NULL ? strtol(sleeps + strlen(field), NULL, 10) : AWAKE;
}

static long count_sleeps_of_others(void)
{
    char own_path[64];
    glob_t threads;
    long total = 0;

    (void)snprintf(own_path, sizeof own_path, "/proc/self/task/%d/status", gettid());
    CHECK(glob("/proc/self/task/*/status", 0, NULL, &threads) == 0);
    for (size_t i = 0; i < threads.gl_pathc && total != AWAKE; i++) {
        const char *path = threads.gl_pathv[i];
        long sleeps = strcmp(path, own_path) == 0 ? 0 : count_sleeps(path);

        total = sleeps == AWAKE ? AWAKE : total + sleeps;
    }
    globfree(&threads);
    return total;
}

/* One look is not enough: a thread may wake one that was already seen, and then sleep. */
void wait_until_other_threads_sleep(void)
{
    int64_t deadline_ms = now_ms() + PATIENCE_MS;
    long before = AWAKE;
    long now;

    while ((now = count_sleeps_of_others()) == AWAKE || now != before) {
        before = now;
        CHECK(now_ms() < deadline_ms && poll(NULL, 0, 1) == 0);
    }
}
