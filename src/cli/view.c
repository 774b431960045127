/* view.c: print values. */
#include "cli/view.h"

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"
#include "wire/json_stream.h"

#define MARGIN "  | "

struct phrase member_duration(struct span map, const char *key)
{
    double span_ns = member_number(map, key) * (double)SECOND;

    if (span_ns >= 1 && span_ns < (double)NEVER)
        return text_duration((int64_t)span_ns);
    return (struct phrase){"-"};
}

/* False if JSON cannot hold the value. */
static bool append_json(struct buf *out, struct json_writer *writer)
{
    const int outcome = json_writer_next(writer, out, SIZE_MAX);

    out->failed |= outcome != 0 && outcome != ERANGE;
    return outcome != ERANGE;
}

void view_json(struct buf *out, struct span value)
{
    (void)append_json(out, &(struct json_writer){.rest = value, .lets_keys_repeat = true});
}

bool view_result(struct buf *out, struct span value)
{
    struct json_writer writer = {value, isatty(STDOUT_FILENO) ? MW_JSON_PRETTY : 0};

    if (append_json(out, &writer)) {
        buf_append(out, "\n", 1);
        return true;
    }
    buf_clear(out);
    json_pack_stand_in(out, (struct span){0}, writer.why);
    return false;
}

bool view_answer(struct buf *out, const struct mw_answer *answer)
{
    const bool ok = mw_answer_code(answer) == MW_OK;
    struct json_writer writer = {ok ? answer_result_span(answer) : answer_error_span(answer)};
    const size_t before = out->size;
    struct buf error = {0};

    buf_printf(out, "{\"%s\": ", ok ? "result" : "error");

    const bool is_held = append_json(out, &writer);
    if (!is_held) {
        json_pack_stand_in(&error, answer_error_span(answer), writer.why);
        buf_truncate(out, before);
        buf_printf(out, "{\"error\": ");
        view_json(out, buf_span(&error));
        buf_release(&error);
    }
    buf_append(out, "}\n", 2);
    return ok && is_held;
}

void view_block(struct buf *out, struct span text)
{
    buf_printf(out, MARGIN);
    view_lines(out, text);
}

void view_lines(struct buf *out, struct span text)
{
    do {
        const size_t size = span_find(text, 0, '\n');

        text_escape_lines(out, (struct span){text.data, size});
        text = span_after(text, MIN(size + 1, text.size));
        buf_printf(out, "\n%s", text.size > 0 ? MARGIN : "");
    } while (text.size > 0);
}

void view_page(struct buf *out, struct span text)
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
