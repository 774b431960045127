/* lines.c: find the ends of a program's lines. Runs in a worker. */
#include "lines.h"

#include <mwpool/worker.h>

#include "base/text.h"

#define GAP " [...] "

/* Of each end of a line that is cut. The log has room for both. */
#define KEPT_BYTES ((size_t)3500)
#define TEXT_MAX (2 * KEPT_BYTES + sizeof(GAP) - 1)

static struct span without_blanks(struct span text)
{
    while (text.size > 0 && (text.data[0] == ' ' || text.data[0] == '\t' || text.data[0] == '\r'))
        text = span_after(text, 1);
    return text;
}

static bool starts_object(struct span text)
{
    text = without_blanks(text_without_mark(text));
    return text.size > 0 && text.data[0] == '{';
}

static void give(const struct lines *lines, struct span text, bool is_unfinished)
{
    text = text_without_mark(text);
    while (text.size > 0 && text.data[text.size - 1] == '\r')
        text.size--;
    if (without_blanks(text).size > 0)
        lines->take(&(struct line){text, starts_object(text), lines->is_cut, is_unfinished});
}

/* Keeps the end as well as the start, since an answer's id may stand at either. */
static void cut(struct buf *text)
{
    char *gap = text->data + KEPT_BYTES;

    memmove(gap + strlen(GAP), text->data + text->size - KEPT_BYTES, KEPT_BYTES);
    memcpy(gap, GAP, sizeof(GAP) - 1);
    buf_truncate(text, TEXT_MAX);
}

static void keep(struct lines *lines, struct span piece)
{
    struct buf *partial = &lines->partial;

    buf_append(partial, piece.data, piece.size);
    if (partial->failed) { /* out of memory: what there is stands for a line that is too long */
        partial->failed = false;
        lines->is_cut = true;
    }
    if (partial->size > TEXT_MAX && (lines->is_cut || partial->size > lines->object_limit ||
                                     !starts_object(buf_span(partial)))) {
        cut(partial);
        lines->is_cut = true;
    }
}

static void give_partial(struct lines *lines, bool is_unfinished)
{
    if (lines->partial.size > 0)
        give(lines, buf_span(&lines->partial), is_unfinished);
    buf_release(&lines->partial);
    lines->is_cut = false;
}

void lines_feed(struct lines *lines, struct span chunk)
{
    for (size_t end; (end = span_find(chunk, 0, '\n')) < chunk.size;
         chunk = span_after(chunk, end + 1)) {
        if (lines->partial.size == 0 && !lines->is_cut && end <= TEXT_MAX) {
            give(lines, (struct span){chunk.data, end}, false);
        } else {
            keep(lines, (struct span){chunk.data, end});
            give_partial(lines, false);
        }
    }
    keep(lines, chunk);
}

void lines_finish(struct lines *lines)
{
    give_partial(lines, true);
}

void line_log(const char *name, const struct line *line)
{
    char shown[TEXT_MAX];
    const struct span start = text_prefix(line->text, sizeof(shown));

    /* The log escapes all else, but would stop at a NUL. */
    for (size_t i = 0; i < start.size; i++)
        shown[i] = (char)(start.data[i] != '\0' ? start.data[i] : ' ');
    mw_log(NULL, MW_LOG_INFO, "%s: %.*s%s", name, (int)start.size, shown,
           start.size < line->text.size ? GAP : "");
}
