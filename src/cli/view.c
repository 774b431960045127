/* view.c: read members of answers, and print values. */
#include "cli/view.h"

#include <errno.h>
#include <mwpool/json.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "wire/read.h"

struct span member_value(struct span map, const char *key)
{
    struct span value;

    return read_member(map, key, &value) ? value : span_of("");
}

struct span member_text(struct span map, const char *key)
{
    struct span value = member_value(map, key);
    struct span text;

    return read_str(&value, &text) ? text : span_of("");
}

uint64_t member_uint(struct span map, const char *key)
{
    struct span value = member_value(map, key);
    uint64_t number = 0;

    return read_uint(&value, &number) ? number : 0;
}

double member_number(struct span map, const char *key)
{
    struct span value = member_value(map, key);
    double number = 0;

    return read_number(&value, &number) ? number : 0;
}

struct phrase member_duration(struct span map, const char *key)
{
    double span_ns = member_number(map, key) * (double)SECOND;

    if (span_ns >= 1 && span_ns < (double)NEVER)
        return text_duration((int64_t)span_ns);
    return (struct phrase){"-"};
}

struct span items_of(struct span array)
{
    uint32_t count = 0;

    return read_array(&array, &count) ? array : span_of("");
}

static void append_json(struct buf *out, struct span value, unsigned flags)
{
    char *text = mw_json_from_msgpack(value.data, value.size, flags);

    if (text == NULL)
        out->failed = true;
    else
        buf_append(out, text, strlen(text));
    free(text);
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
    struct span value = {0};

    value.data = (ok ? mw_answer_result_bytes : mw_answer_error_bytes)(answer, &value.size);
    buf_printf(out, "{\"%s\": ", ok ? "result" : "error");
    view_json(out, value);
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
