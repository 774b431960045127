/* view.c: print values. */
#include "cli/view.h"

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"
#include "wire/json_stream.h"

struct phrase member_duration(struct span map, const char *key)
{
    double span_ns = member_number(map, key) * (double)SECOND;

    if (span_ns >= 1 && span_ns < (double)NEVER)
        return text_duration((int64_t)span_ns);
    return (struct phrase){"-"};
}

static void append_json(struct buf *out, struct span value, unsigned flags)
{
    struct json_writer writer = {.rest = value, .flags = flags};

    out->failed |= json_writer_next(&writer, out, SIZE_MAX) != 0;
}

void view_json(struct buf *out, struct span value)
{
    append_json(out, value, 0);
}

void view_result(struct buf *out, struct span value)
{
    append_json(out, value, isatty(STDOUT_FILENO) ? MW_JSON_PRETTY : 0);
    buf_append(out, "\n", 1);
}

void view_answer(struct buf *out, const struct mw_answer *answer)
{
    bool ok = mw_answer_code(answer) == MW_OK;

    buf_printf(out, "{\"%s\": ", ok ? "result" : "error");
    view_json(out, ok ? answer_result_span(answer) : answer_error_span(answer));
    buf_append(out, "}\n", 2);
}

void view_lines(struct buf *out, struct span text)
{
    text_escape_lines(out, text);
    if (text.size == 0 || text.data[text.size - 1] != '\n')
        buf_append(out, "\n", 1);
}

enum exit_status view_print(struct buf *out)
{
    enum exit_status status = STATUS_DONE;

    if (out->failed)
        status = cli_fail(STATUS_FAILED, "out of memory");
    else if (out->size > 0 && (fwrite(out->data, out->size, 1, stdout) != 1 || fflush(stdout) != 0))
        status = cli_fail(STATUS_FAILED, "cannot write the output: %s", strerror(errno));
    buf_release(out);
    return status;
}
