/* report.c: lay out stacks for a person to read. Runs in a helper. */
#include "supervisor/evidence/report.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

#include "base/text.h"
#include "supervisor/evidence/place.h"

#define NOTES_TEXT_MAX (REPORT_STACK_MAX / 2)

enum {
    INLINED_MAX = 16,
    CUT_NOTICE_BYTES = 32,
};

/* Cuts at the end of a line, so never inside a character or an escape. */
static void cut_lines(struct buf *text, size_t limit)
{
    if (text->size <= limit)
        return;

    const char *newline = memrchr(text->data, '\n', limit - CUT_NOTICE_BYTES);

    buf_truncate(text, newline == NULL ? 0 : (size_t)(newline + 1 - text->data));
    buf_printf(text, "(the rest is left out)\n");
}

static void write_source(struct buf *out, const struct source *source, bool brief)
{
    text_escape(out, span_of(source->function != NULL ? source->function : "??"));
    if (source->file == NULL)
        return;
    buf_printf(out, brief ? " (" : " at ");
    text_escape(out, span_of(brief ? basename(source->file) : source->file));
    buf_printf(out, ":%d%s", source->line, brief ? ")" : "");
}

static void write_address(struct buf *out, const struct module *module, uint64_t address)
{
    if (module != NULL) {
        text_escape(out, span_of(basename(module->path)));
        buf_printf(out, "+");
    }
    buf_printf(out, "0x%" PRIx64, address - (module != NULL ? module->start : 0));
}

struct writer {
    struct report *report;
    const struct capture *capture;
    Dwfl *dwfl;
};

static void write_frame(const struct writer *writer, const struct captured_thread *thread,
                        size_t index)
{
    /* A return address may already belong to the next line, or the next function. */
    uint64_t address = thread->frames[index] - (index > 0 ? 1 : 0);
    const struct module *module = modules_find(&writer->capture->modules, address);
    struct source sources[INLINED_MAX];
    size_t count =
        modules_sources(module != NULL ? writer->dwfl : NULL, address, sources, COUNT_OF(sources));
    struct buf *out = &writer->report->stack;
    struct buf *place = &writer->report->place;

    for (size_t i = 0; i < count; i++) {
        buf_printf(out, "  #%-3zu", index);
        write_source(out, &sources[i], false);
        buf_printf(out, " [");
        if (i + 1 < count)
            buf_printf(out, "inlined");
        else
            write_address(out, module, address);
        buf_printf(out, "]\n");
    }
    /* Where code waits is rarely news; who made it wait is. */
    if (place->size > 0 || thread != writer->capture->threads || writer->capture->carries_on ||
        module == NULL || module_is_system_library(module))
        return;
    if (sources[count - 1].function != NULL)
        write_source(place, &sources[count - 1], true);
    else
        write_address(place, module, address);
}

static void write_frames(const struct writer *writer, const struct captured_thread *thread)
{
    struct buf *out = &writer->report->stack;

    for (size_t i = 0; i < thread->depth;) {
        size_t repeats = 1;

        write_frame(writer, thread, i);
        while (i + repeats < thread->depth && thread->frames[i + repeats] == thread->frames[i])
            repeats++;
        if (repeats > 1)
            buf_printf(out, "      (and %zu more of the same)\n", repeats - 1);
        i += repeats;
    }
    if (thread->depth == EVIDENCE_FRAMES)
        buf_printf(out, "      (outer frames are left out)\n");
}

static void write_absence(struct buf *out, const struct captured_thread *thread)
{
    int error = thread->trace_errno;

    buf_printf(out, "  " NO_STACK "%s, and ",
               thread->unsignalled != NULL ? thread->unsignalled : "the stack signal failed");
    if (error == EPERM || error == EACCES || error == ENOSYS)
        buf_printf(out, "ptrace is denied\n");
    else
        buf_printf(out, "ptrace failed (%s)\n", error == ETIMEDOUT ? "too slow" : strerror(error));
}

static const struct captured_thread *earlier_twin(const struct capture *capture,
                                                  const struct captured_thread *thread)
{
    for (const struct captured_thread *other = capture->threads; other < thread; other++) {
        if (other->depth == thread->depth &&
            memcmp(other->frames, thread->frames, thread->depth * sizeof(thread->frames[0])) == 0)
            return other;
    }
    return NULL;
}

static void write_thread(const struct writer *writer, const struct captured_thread *thread)
{
    const struct capture *capture = writer->capture;
    const struct captured_thread *twin = earlier_twin(capture, thread);
    struct buf *out = &writer->report->stack;

    buf_printf(out, "%sThread %d \"", out->size > 0 ? "\n" : "", (int)thread->facts.stat.pid);
    text_escape(out, span_of(thread->facts.stat.name));
    buf_printf(out, "\"");
    if (capture->crash_signal != 0) {
        const char *name = sigabbrev_np(capture->crash_signal);

        buf_printf(out, " got SIG%s", name != NULL ? name : "RT");
        if (capture->crash_has_address)
            buf_printf(out, " at address 0x%" PRIx64, capture->crash_address);
    } else if (thread == capture->threads) {
        buf_printf(out, " (main)");
    }
    buf_printf(out, ":\n");
    if (thread->depth == 0)
        write_absence(out, thread);
    else if (twin != NULL)
        buf_printf(out, "  the same as thread %d\n", (int)twin->facts.stat.pid);
    else
        write_frames(writer, thread);
}

/* Of the thread that has crashed or owns the loop, unless another has taken the blame. */
static void place_from_notes(struct buf *place, const char *notes, uint64_t culprit_thread)
{
    char heading[sizeof("Thread 0x") + 2 * sizeof(uint64_t)];

    (void)snprintf(heading, sizeof(heading), "Thread 0x%0*" PRIx64, (int)(2 * sizeof(long)),
                   culprit_thread);

    const char *stack = strstr(notes, heading);
    if (stack == NULL)
        stack = strstr(notes, "Current thread");
    if (stack != NULL)
        (void)place_in_stack(place, stack);
}

static void write_notes(struct report *report, const struct capture *capture)
{
    text_escape_lines(&report->stack, buf_span(&capture->notes));
    cut_lines(&report->stack, NOTES_TEXT_MAX);
    if (report->stack.size > 0 && report->stack.data[report->stack.size - 1] != '\n')
        buf_printf(&report->stack, "\n");
    if (!capture->carries_on)
        place_from_notes(&report->place, buf_text(&report->stack), capture->culprit_thread);
}

void report_write(struct report *report, const struct capture *capture, Dwfl *dwfl)
{
    const struct writer writer = {report, capture, dwfl};
    struct buf *out = &report->stack;

    *report = (struct report){0};
    write_notes(report, capture);
    if (capture->thread_count == 0)
        buf_printf(out, NO_STACK "%s\n", capture->failure);
    for (size_t i = 0; i < capture->thread_count && out->size <= REPORT_STACK_MAX; i++)
        write_thread(&writer, &capture->threads[i]);
    if (capture->threads_left_out > 0)
        buf_printf(out, "\n(%zu more threads are left out)\n", capture->threads_left_out);
    if (capture->thread_count > 0 && capture->modules.count == 0)
        buf_printf(out, "\n(no names: the process's memory map could not be read)\n");
    cut_lines(out, REPORT_STACK_MAX);
    if (report->place.size > REPORT_PLACE_MAX)
        buf_clear(&report->place);
}

void report_write_given(struct report *report, struct span stacks)
{
    *report = (struct report){0};
    text_escape_lines(&report->stack, stacks);
    cut_lines(&report->stack, REPORT_STACK_MAX);
    place_in_stacks(&report->place, buf_text(&report->stack));
    if (report->place.size > REPORT_PLACE_MAX)
        buf_clear(&report->place);
}

void report_release(struct report *report)
{
    buf_release(&report->stack);
    buf_release(&report->place);
}
