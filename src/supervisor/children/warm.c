/* warm.c: measure a worker's warm program, and read its record. Runs in the supervisor. The worker
 * writes that record, so all of it is doubted. */
#include "supervisor/children/warm.h"

#include "base/text.h"
#include "channel/evidence.h"

static const struct evidence_program *record_of(const struct child *child)
{
    if (child->role != ROLE_WORKER || !child->generation->has_program)
        return NULL;
    return &((const struct evidence_area *)channel_evidence(child->channel))->program;
}

int64_t warm_bytes(const struct child *child, proc_measure *measure)
{
    return record_of(child) != NULL ? proc_sum_descendants(child->pid, measure) : 0;
}

int64_t warm_total_bytes(const struct child *child, proc_measure *measure)
{
    return measure(child->pid) + warm_bytes(child, measure);
}

static bool is_at_rest(pid_t pid)
{
    struct proc_stat stat;

    return !proc_stat(pid, &stat) || stat.state == 'S' || stat.state == 'Z';
}

pid_t warm_suspect(const struct child *child)
{
    struct proc_family family;
    struct proc_stat own;

    if (record_of(child) == NULL || !proc_stat(child->pid, &own) || own.state == 'T' ||
        own.state == 't')
        return child->pid;
    proc_descendants(child->pid, &family);
    for (size_t i = 0; i < family.count; i++) {
        if (!is_at_rest(family.pids[i]))
            return family.pids[i];
    }
    return child->pid;
}

static void add_note(struct buf *out, const char *lead, const struct evidence_program *record)
{
    const struct span note = {record->note, strnlen(record->note, sizeof(record->note))};

    if (note.size == 0)
        return;
    buf_printf(out, "%s", lead);
    text_repair(out, note);
}

bool warm_describe_end(struct buf *account, const struct child *child)
{
    const struct evidence_program *record = record_of(child);

    if (record == NULL || !record->has_ended)
        return false;
    buf_printf(account, "lost its program");
    add_note(account, ": ", record);
    return true;
}

void warm_describe_hang(struct buf *account, const struct child *child)
{
    if (record_of(child) != NULL)
        add_note(account, ": ", record_of(child));
}

void warm_add_errors(struct buf *text, const struct child *child)
{
    const struct evidence_program *record = record_of(child);
    struct span errors = record != NULL ? tail_text(&record->errors) : (struct span){0};

    if (errors.size == 0)
        return;
    buf_printf(text, "%sThe end of the program's standard error:\n", text->size > 0 ? "\n" : "");
    for (size_t end; errors.size > 0; errors = span_after(errors, MIN(end + 1, errors.size))) {
        end = span_find(errors, 0, '\0'); /* which would end the text for its readers */
        text_repair(text, (struct span){errors.data, end});
    }
}
