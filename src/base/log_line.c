/* log_line.c: spell one line of the log. */
#include "base/log_line.h"

#include "base/clock.h"
#include "base/text.h"

enum {
    KEY_MAX = 128,
    VALUE_MAX = 4 * KIB,
};

const char *const log_level_names[] = {
    [LEVEL_DEBUG] = "debug",
    [LEVEL_INFO] = "info",
    [LEVEL_WARNING] = "warning",
    [LEVEL_ERROR] = "error",
    NULL,
};

/* Quoted unless it is one plain word, so that a value cannot pass for another field. */
static void append_word(struct buf *out, struct span word)
{
    bool plain = word.size > 0;

    for (size_t i = 0; plain && i < word.size; i++) {
        unsigned char byte = (unsigned char)word.data[i];

        plain = byte > ' ' && byte < 0x7f && byte != '"' && byte != '=' && byte != '\\';
    }
    if (plain)
        buf_append(out, word.data, word.size);
    else
        text_quote(out, word);
}

/* Keys may come from a caller's `meta`, and must not replace the line's own members. */
static bool is_taken(const struct log_line *line, struct span key)
{
    return span_is(key, "time") || span_is(key, "level") || span_is(key, "role") ||
           span_is(key, "pid") || span_is(key, "message") ||
           (span_is(key, "pool") && line->pool[0] != '\0');
}

static void append_field(struct buf *out, const struct log_line *line, struct log_field field,
                         bool json)
{
    struct span key = text_prefix(field.key, KEY_MAX);
    struct span value = text_prefix(field.value, VALUE_MAX);

    buf_append(out, json ? "," : " ", 1);
    if (!json)
        append_word(out, key);
    else if (is_taken(line, key))
        buf_printf(out, "\"_%.*s\"", (int)key.size, key.data);
    else
        text_quote(out, key);
    buf_append(out, json ? ":" : "=", 1);
    (json ? text_quote : append_word)(out, value);
}

static void append_text_start(struct buf *out, const struct log_line *line, const char *date)
{
    buf_printf(out, "%s %s %s[%d]", date, log_level_names[line->level], line->role, line->pid);
    if (line->pool[0] != '\0') {
        buf_append(out, " ", 1);
        append_word(out, span_of(line->pool));
    }
    buf_append(out, ": ", 2);
    text_escape(out, text_prefix(line->message, LOG_MESSAGE_MAX));
}

static void append_json_start(struct buf *out, const struct log_line *line, const char *date)
{
    buf_printf(out, "{\"time\":\"%s\",\"level\":\"%s\",\"role\":\"%s\",\"pid\":%d", date,
               log_level_names[line->level], line->role, line->pid);
    if (line->pool[0] != '\0') {
        buf_printf(out, ",\"pool\":");
        text_quote(out, span_of(line->pool));
    }
    buf_printf(out, ",\"message\":");
    text_quote(out, text_prefix(line->message, LOG_MESSAGE_MAX));
}

void log_line_format(struct buf *out, const struct log_line *line, bool json)
{
    const struct phrase date =
        text_date(line->wall_ns / SECOND, (uint32_t)(line->wall_ns % SECOND), 3);
    const struct span end = span_of(json ? "}\n" : "\n");
    const size_t start = out->size;

    (json ? append_json_start : append_text_start)(out, line, date.text);
    for (size_t i = 0; i < line->field_count; i++) {
        size_t before = out->size;

        append_field(out, line, line->fields[i], json);
        if (out->size - start + end.size > LOG_LINE_MAX)
            buf_truncate(out, before);
    }
    buf_append(out, end.data, end.size);
}
