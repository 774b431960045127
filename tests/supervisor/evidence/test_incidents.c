/* test_incidents.c: incidents from verdict to reply, with real children and no server. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <ev.h>
#include <fcntl.h>
#include <ftw.h>
#include <glob.h>
#include <mwpool/json.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/alloc.h"
#include "channel/evidence.h"
#include "supervisor/evidence/store.h"
#include "supervisor/helper.h"
#include "wire/read.h"

#define PATIENCE_NS (30 * SECOND)

static struct rig {
    char folder[32];
    int folder_fd;
    struct ev_loop *loop;
    struct incidents *incidents;
    struct channel *channel;
    struct subject subject;
    int released;
    int completed;
    int replies;
    enum mw_code code;
    struct buf reply;
    char *json;
} rig;

static void on_released(uint64_t cookie UNUSED)
{
    rig.released++;
}

static void on_completed(enum incident_kind kind UNUSED, struct span summary UNUSED)
{
    rig.completed++;
}

static void on_reply(uint64_t ask UNUSED, enum mw_code code, struct span body)
{
    rig.replies++;
    rig.code = code;
    buf_clear(&rig.reply);
    buf_append(&rig.reply, body.data, body.size);
    free(rig.json);
    rig.json = mw_json_from_msgpack(body.data, body.size, 0);
}

static const struct incident_hooks hooks = {on_released, on_completed, on_reply};

static int set_up(void **state UNUSED)
{
    rig = (struct rig){.folder = "/tmp/mwpool-XXXXXX", .loop = ev_loop_new(EVFLAG_NOENV)};
    assert_non_null(mkdtemp(rig.folder));
    rig.folder_fd = open(rig.folder, O_PATH | O_CLOEXEC);
    rig.incidents = incidents_create(rig.loop, rig.folder, rig.folder_fd, &hooks);
    rig.subject.memory_fd = channel_make_memory();
    rig.channel = channel_open(rig.subject.memory_fd, -1, SIDE_WATCHER);
    return rig.channel == NULL;
}

static int remove_one(const char *path, const struct stat *status UNUSED, int type UNUSED,
                      struct FTW *place UNUSED)
{
    return remove(path);
}

static int tear_down(void **state UNUSED)
{
    if (rig.subject.pid > 0 && !rig.subject.dead) {
        kill(rig.subject.pid, SIGKILL);
        waitpid(rig.subject.pid, NULL, 0);
    }
    incidents_destroy(&rig.incidents);
    close(rig.folder_fd);
    channel_close(&rig.channel);
    close(rig.subject.memory_fd);
    ev_loop_destroy(rig.loop);
    buf_release(&rig.reply);
    free(rig.json);
    return nftw(rig.folder, remove_one, 4, FTW_DEPTH | FTW_PHYS);
}

static void run_until(const int *counter, int wanted)
{
    int64_t deadline_ns = clock_now_ns() + PATIENCE_NS;

    while (*counter < wanted) {
        assert_true(helper_pause(deadline_ns));
        ev_run(rig.loop, EVRUN_NOWAIT);
        for (pid_t pid; (pid = waitpid(-1, NULL, WNOHANG)) > 0;)
            assert_true(helper_reaped(pid));
    }
}

static void ask(const char *id)
{
    incidents_ask(rig.incidents, 1, id);
    run_until(&rig.replies, rig.replies + 1);
}

static void assert_reply_has(const char *text)
{
    if (rig.json == NULL || strstr(rig.json, text) == NULL)
        fail_msg("no \"%s\" in %s", text, rig.json != NULL ? rig.json : "the reply");
}

static struct incident_id open_incident(bool awaits_blame)
{
    return incident_open(rig.incidents, &(struct incident_facts){.role = "worker",
                                                                 .account = "was tested",
                                                                 .awaits_blame = awaits_blame});
}

static void record_subject(void)
{
    struct incident_id id = open_incident(false);

    incident_take_evidence(rig.incidents, id.text, &rig.subject, 0);
    ask(id.text);
}

/* Runs `act` in an armed child, and waits until that is in `state`. */
static void start_child(void (*act)(void), char state)
{
    int64_t deadline_ns = clock_now_ns() + PATIENCE_NS;
    struct proc_stat stat = {0};

    rig.subject.pid = helper_fork();
    if (rig.subject.pid == 0) {
        struct channel *channel = channel_open(rig.subject.memory_fd, -1, SIDE_WORKER);

        setrlimit(RLIMIT_CORE, &(struct rlimit){0});
        signal(SIGSEGV, SIG_DFL); /* cmocka's handler would go on with the tests */
        if (evidence_arm(channel, rig.subject.memory_fd)) {
            channel_page(channel)->served = 1;
            act();
        }
        _exit(1);
    }
    while (channel_page(rig.channel)->served == 0 || stat.state != state) {
        assert_true(helper_pause(deadline_ns));
        assert_true(proc_stat(rig.subject.pid, &stat));
    }
}

static void __attribute__((noinline)) pause_once(void)
{
    pause();
    _exit(2);
}

static void an_aborted_child_gives_its_stack_and_never_resumes(void **state UNUSED)
{
    struct proc_stat stat;

    start_child(pause_once, 'S');
    channel_page(rig.channel)->aborted = 1;
    record_subject();
    assert_reply_has("\"place\": \"pause_once (test_incidents.c:");
    assert_int_equal(rig.released, 1);
    assert_int_equal(rig.completed, 1);
    assert_true(proc_stat(rig.subject.pid, &stat));
    assert_int_equal(stat.state, 'S');
}

static void __attribute__((noinline)) stop_self(void)
{
    raise(SIGSTOP);
    _exit(2);
}

static void a_stopped_child_that_is_aborted_gives_its_stack(void **state UNUSED)
{
    start_child(stop_self, 'T');
    channel_page(rig.channel)->aborted = 1;
    record_subject();
    assert_reply_has("\"place\": \"stop_self (");
}

static void __attribute__((noinline)) call_nowhere(void)
{
    void (*volatile nowhere)(void) = (void (*)(void))(uintptr_t)64; /* NOLINT */

    nowhere();
    _exit(2);
}

static void a_call_through_a_bad_pointer_names_its_caller(void **state UNUSED)
{
    int status;

    start_child(call_nowhere, 'Z');
    assert_int_equal(waitpid(rig.subject.pid, &status, 0), rig.subject.pid);
    rig.subject.dead = true;
    assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGSEGV);
    record_subject();
    assert_reply_has("got SIGSEGV at address 0x40");
    assert_reply_has("\"place\": \"call_nowhere (");
    assert_int_equal(rig.released, 0);
}

static void wake(void *woken)
{
    *(volatile sig_atomic_t *)woken = 1;
}

static void answer_with_notes(void)
{
    static volatile sig_atomic_t woken;

    evidence_on_notes_wanted(wake, (void *)&woken);
    for (int scan = 1;; scan++) {
        while (!woken)
            usleep(1000);
        woken = 0;
        evidence_answer_notes(span_of(scan == 1 ? "first \033[2J notes\n" : "second\n"));
    }
}

static void a_live_loop_adds_fresh_notes_each_time(void **state UNUSED)
{
    start_child(answer_with_notes, 'S');
    incidents_ask_stack(rig.incidents, 1, &rig.subject);
    run_until(&rig.replies, 1);
    assert_reply_has("\"first \\\\");
    assert_null(memchr(rig.reply.data + 3, '\033', rig.reply.size - 3));
    incidents_ask_stack(rig.incidents, 2, &rig.subject);
    run_until(&rig.replies, 2);
    assert_reply_has("\"second\\n\\nThread ");
    assert_reply_has("answer_with_notes");
}

static void garbage_in_the_area_is_survived(void **state UNUSED)
{
    struct evidence_area *area = channel_evidence(rig.channel);
    unsigned char *bytes = channel_evidence(rig.channel);
    unsigned seed = 1;

    rig.subject.dead = true;
    for (int plausible = 0; plausible < 2; plausible++) {
        for (size_t i = 0; i < EVIDENCE_BYTES; i++)
            bytes[i] = (unsigned char)rand_r(&seed);
        if (plausible) {
            area->crash.signal = SIGBUS;
            area->crash.maps_size = EVIDENCE_MAPS_BYTES;
            area->crash.stack.depth = EVIDENCE_FRAMES;
            lseek(rig.subject.memory_fd, INT32_MAX, SEEK_SET);
        }
        record_subject();
        assert_reply_has(plausible ? "got SIGBUS" : "overwrote the memory");
    }
}

static void a_storm_is_recorded_whole_with_a_bounded_number_of_helpers(void **state UNUSED)
{
    rig.subject.dead = true;
    for (int i = 0; i < 80; i++)
        incident_take_evidence(rig.incidents, open_incident(false).text, &rig.subject, 0);
    run_until(&rig.completed, 80);
    ask("");
    assert_reply_has("64 others were being taken already");
}

static void a_reply_waits_for_the_blame(void **state UNUSED)
{
    struct incident_id id = open_incident(true);
    const struct blame blame = {.request = "00ff", .method = "a.b", .ran_ns = 2 * SECOND};

    incidents_ask(rig.incidents, 1, id.text);
    ev_run(rig.loop, EVRUN_NOWAIT);
    assert_int_equal(rig.replies, 0);
    incident_blame(rig.incidents, id.text, &blame, span_of("\x81\xa1k\xa1v"));
    run_until(&rig.replies, 1);
    assert_reply_has("\"request\": \"00ff\", \"meta\": {\"k\": \"v\"}");
    assert_reply_has("\"duration_ms\": 2000");
}

static void a_blame_that_never_comes_is_given_up(void **state UNUSED)
{
    ask(open_incident(true).text);
    assert_int_equal(rig.completed, 1);
    assert_reply_has("\"method\": null");
    ask("20200101-000000-1");
    assert_int_equal(rig.code, MW_NOT_FOUND);
}

static void restart(void)
{
    incidents_flush(rig.incidents, clock_now_ns() + PATIENCE_NS);
    incidents_destroy(&rig.incidents);
    rig.incidents = incidents_create(rig.loop, rig.folder, rig.folder_fd, &hooks);
}

static void meta_that_json_cannot_hold_does_not_cost_the_record(void **state UNUSED)
{
    struct incident_id id = open_incident(true);

    incident_blame(rig.incidents, id.text, &(struct blame){.request = "1"},
                   span_of("\x82\xa1k\xa1v\xa1k\xa1w"));
    restart();
    ask(id.text);
    assert_reply_has("\"as_sent\"");
}

static void only_the_newest_are_kept_in_memory_and_on_disk(void **state UNUSED)
{
    struct incident_id first = open_incident(false);
    char *pattern = xasprintf("%s/incidents/*", rig.folder);
    struct incident_id last;
    uint32_t count;
    glob_t files;

    restart();
    for (int i = 0; i < STORE_RECORDS_MAX; i++)
        last = open_incident(false);
    restart();
    ask("");
    assert_true(read_array(&(struct span){rig.reply.data, rig.reply.size}, &count));
    assert_int_equal(count, STORE_RECORDS_MAX);
    assert_null(strstr(strstr(rig.json, last.text), "\"id\""));
    ask(first.text);
    assert_int_equal(rig.code, MW_NOT_FOUND);
    assert_int_equal(glob(pattern, 0, NULL, &files), 0);
    assert_int_equal(files.gl_pathc, STORE_RECORDS_MAX);
    globfree(&files);
    free(pattern);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(an_aborted_child_gives_its_stack_and_never_resumes),
        TEST(a_stopped_child_that_is_aborted_gives_its_stack),
        TEST(a_call_through_a_bad_pointer_names_its_caller),
        TEST(a_live_loop_adds_fresh_notes_each_time),
        TEST(garbage_in_the_area_is_survived),
        TEST(a_storm_is_recorded_whole_with_a_bounded_number_of_helpers),
        TEST(a_reply_waits_for_the_blame),
        TEST(a_blame_that_never_comes_is_given_up),
        TEST(meta_that_json_cannot_hold_does_not_cost_the_record),
        TEST(only_the_newest_are_kept_in_memory_and_on_disk),
    };

    log_set_style((struct log_style){.level = LEVEL_ERROR + 1});
    return cmocka_run_group_tests(tests, NULL, NULL);
}
