/* program.c: keep the record of a worker's warm program, in its evidence area. Runs in a worker. */
#include "worker/program.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/text.h"
#include "channel/child.h"
#include "channel/evidence.h"
#include "worker/wait.h"

static struct evidence_program *record(void)
{
    return &((struct evidence_area *)channel_evidence(runtime.channel))->program;
}

struct tail *mw_program_errors(void)
{
    return &record()->errors;
}

void mw_program_note(const char *note)
{
    text_copy(record()->note, sizeof(record()->note), span_of(note));
}

static void note_end(const char *how)
{
    mw_program_note(how);
    record()->has_ended = true;
}

void mw_program_ended(const char *how)
{
    note_end(how);
    /* If the supervisor does not hear, the worker is still replaced. */
    link_send(runtime.link, &(struct link_message){.type = FROM_WORKER_PROGRAM_ENDED});
    mw_retire();
}

void mw_program_crashed(const char *how)
{
    note_end(how);
    wait_until_sent(); /* the items that it streamed */
    _exit(EXIT_FAILURE);
}
