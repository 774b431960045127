/* test_proc.c: facts about real processes, and killing their trees. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <poll.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/proc.h"

enum {
    PATIENCE_S = 20,
    TREE_SIZE = 3,
};

static void __attribute__((noreturn)) linger(void)
{
    sleep(PATIENCE_S * 2);
    _exit(0);
}

static void an_awkward_name_does_not_shift_the_fields(void **state UNUSED)
{
    struct proc_sample sample;

    assert_int_equal(prctl(PR_SET_NAME, "a) Z 1 (b"), 0);
    assert_true(proc_sample(getpid(), &sample));
    assert_string_equal(sample.stat.name, "a) Z 1 (b");
    assert_int_equal(sample.stat.state, 'R');
    assert_int_equal(sample.stat.pid, getpid());
    assert_int_equal(sample.stat.parent, getppid());
    assert_int_equal(sample.stat.session, getsid(0));
}

static void a_missing_process_has_no_facts(void **state UNUSED)
{
    struct proc_sample sample;

    assert_false(proc_sample(INT32_MAX, &sample));
    assert_int_equal(proc_private_bytes(INT32_MAX), PROC_UNKNOWN);
    assert_int_equal(proc_resident_bytes(INT32_MAX), PROC_UNKNOWN);
    assert_int_equal(proc_threads(INT32_MAX, NULL, 0), 0);
}

static void memory_counts_once_it_is_touched(void **state UNUSED)
{
    const size_t size = 16 * MIB;
    char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    int64_t before = proc_private_bytes(getpid());

    memset(memory, 1, size);
    assert_in_range(proc_private_bytes(getpid()) - before, size - 2 * MIB, 2 * size);
    assert_true(proc_resident_bytes(getpid()) > (int64_t)(size - 2 * MIB));
    munmap(memory, size);
}

static void threads_show_their_signal_masks(void **state UNUSED)
{
    struct proc_thread thread;
    sigset_t mask;

    sigemptyset(&mask);
    sigaddset(&mask, SIGUSR2);
    sigprocmask(SIG_SETMASK, &mask, NULL);
    assert_true(proc_threads(getpid(), &thread, 1) >= 1);
    assert_int_equal(thread.stat.pid, getpid());
    assert_int_equal(thread.blocked_signals, 1 << (SIGUSR2 - 1));
}

/* A root, its child, and a grandchild in a session of its own. Each writes a byte to `fd`. */
static void __attribute__((noreturn)) grow_tree(int fd)
{
    for (int born = 1; born < TREE_SIZE && fork() == 0; born++) {
        if (born == TREE_SIZE - 1)
            setsid();
    }
    if (write(fd, "", 1) != 1)
        _exit(1);
    linger();
}

static void a_tree_dies_whole_and_alone(void **state UNUSED)
{
    struct pollfd pipe_end = {.events = POLLIN};
    pid_t bystander = fork();
    int ends[2];
    char byte;

    if (bystander == 0)
        linger();
    assert_int_equal(pipe(ends), 0);

    pid_t root = fork();

    if (root == 0)
        grow_tree(ends[1]);
    close(ends[1]);
    pipe_end.fd = ends[0];
    for (int i = 0; i < TREE_SIZE; i++) {
        assert_int_equal(poll(&pipe_end, 1, PATIENCE_S * 1000), 1);
        assert_int_equal(read(ends[0], &byte, 1), 1);
    }
    assert_int_equal(proc_kill_tree(root), TREE_SIZE - 1);
    assert_int_equal(poll(&pipe_end, 1, PATIENCE_S * 1000), 1);
    assert_int_equal(read(ends[0], &byte, 1), 0); /* nobody holds the other end */
    assert_int_equal(waitpid(root, NULL, 0), root);
    assert_int_equal(waitpid(bystander, NULL, WNOHANG | WUNTRACED), 0);
    kill(bystander, SIGKILL);
    waitpid(bystander, NULL, 0);
    close(ends[0]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_awkward_name_does_not_shift_the_fields),
        cmocka_unit_test(a_missing_process_has_no_facts),
        cmocka_unit_test(memory_counts_once_it_is_touched),
        cmocka_unit_test(threads_show_their_signal_masks),
        cmocka_unit_test(a_tree_dies_whole_and_alone),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
