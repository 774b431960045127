/* evidence.h: how a child of the supervisor leaves its stacks in its evidence area, when a signal
 * asks for them and when it crashes. This needs no ptrace, and works inside malloc or a deadlock.
 * The functions run in the router, templates and workers; src/supervisor/evidence/ is the reader,
 * and doubts every byte. */
#ifndef MW_CHANNEL_EVIDENCE_H
#define MW_CHANNEL_EVIDENCE_H

#include <signal.h>

#include "base/tail.h"
#include "channel/channel.h"
#include "channel/stuck.h"

/* Either makes the thread that gets it record its stack, and then stay in the handler for ever if
 * the page says `aborted`. One thread gets NOTES, and each of the others STACK. So a language's
 * runtime may put a handler of its own on NOTES, after evidence_arm, that writes the stacks of all
 * its threads to evidence_notes_fd and then chains to ours. For Python:
 *
 *   faulthandler.register(EVIDENCE_NOTES_SIGNAL, fd, all_threads=True, chain=True)
 *   faulthandler.enable(fd) */
#define EVIDENCE_STACK_SIGNAL (SIGRTMIN + 9)
#define EVIDENCE_NOTES_SIGNAL (SIGRTMIN + 10)

enum {
    EVIDENCE_THREADS = 256,
    EVIDENCE_FRAMES = 128,
    EVIDENCE_MAPS_BYTES = 512 * 1024,
    EVIDENCE_NOTES_BYTES = 64 * 1024,
};

/* Where the notes start in the area. They end at the offset of the memory's descriptor, which
 * the child shares with the supervisor; the reader winds it back. */
#define EVIDENCE_NOTES_AT (EVIDENCE_BYTES - EVIDENCE_NOTES_BYTES)

struct evidence_stack {
    _Atomic int32_t thread; /* set by the reader before it signals, except for a crash */
    _Atomic uint32_t depth; /* set last; 0 until then */
    /* Innermost first: the interrupted instruction, then return addresses. */
    uint64_t frames[EVIDENCE_FRAMES];
};

/* Of the program that a worker keeps running for `stdio`. It is kept up to date, so that it is
 * there however the worker ends. */
struct evidence_program {
    _Atomic bool has_ended;
    char note[320]; /* a clause: how it ended; until then, why it may seem to hang, or "" */
    struct tail errors;
};

struct evidence_area {
    _Atomic uint32_t writes_notes;   /* somebody has asked for evidence_notes_fd */
    _Atomic uint32_t loop_has_notes; /* evidence_on_notes_wanted has a hook */
    _Atomic uint32_t loop_answers;   /* counts the calls of evidence_answer_notes */

    struct evidence_crash {
        int32_t signal;
        int32_t code;     /* si_code */
        uint64_t address; /* si_addr */
        char thread_name[16];
        uint32_t maps_size;
        struct evidence_stack stack;
    } crash;

    /* A thread that has crashed, or has held up the loop, while it worked for a request. */
    struct evidence_culprit {
        _Atomic uint64_t thread; /* its pthread_t, set last; 0 until then */
        struct stuck_request request;
    } culprit;

    struct evidence_program program;

    struct evidence_stack stacks[EVIDENCE_THREADS];
    char
        maps[EVIDENCE_MAPS_BYTES]; /* after a crash, the lines of /proc/self/maps that name files */
};

_Static_assert(sizeof(struct evidence_area) <= EVIDENCE_NOTES_AT, "the notes follow the area");

/* Starts to answer the two signals and to record crashes. Call it on the main thread, before
 * users' code loads; and again in each new worker, with the worker's own channel, which leaves
 * alone the handlers that were installed in between. `channel` must stay open until
 * evidence_disarm. `memory_fd` is the channel's memory as the supervisor sent it, and stays the
 * caller's. False with errno. */
bool evidence_arm(const struct channel *channel, int memory_fd);

/* Stops recording; a crash then only kills. Call it before closing the channel. It happens by
 * itself in the child of any fork, where the channel is not mapped. */
void evidence_disarm(void);

/* Holds a module's file open, so that its symbols can be read after a deploy has deleted or
 * replaced it. Call it next to dlopen. A failure costs only those names. */
void evidence_keep_file(const char *path);

/* Whether `fd` is one that this file holds, and so no leak of the user's. */
bool evidence_owns_fd(int fd);

/* Where a runtime writes language-level stacks, as text. A write never blocks, and fails once the
 * notes are full. The number stays the same across fork and evidence_arm; -1 before the first. */
int evidence_notes_fd(void);

/* For what only a turning loop can tell, such as chains of coroutines. When notes are wanted from
 * a process that is not aborted, `wake` is called in a signal handler: it should do no more than
 * ev_async_send. The loop then calls evidence_answer_notes, with empty text if it has nothing to
 * say. NULL removes the hook, as does evidence_disarm. */
void evidence_on_notes_wanted(void (*wake)(void *context), void *context);
void evidence_answer_notes(struct span text);

/* `find` fills in the area's culprit, and returns whether there is one. It is called as
 * mw_service_on_thread_fault says. */
void evidence_on_thread_fault(bool (*find)(bool has_crashed, struct stuck_request *request));

#endif
