/* table.c: line up cells in columns. A cell is escaped as it is added, and a NUL ends it. */
#include <assert.h>
#include <locale.h>
#include <wchar.h>

#include "cli/view.h"

enum {
    COLUMNS_MAX = 16,
    GAP = 2,
};

struct layout {
    size_t count;
    int widths[COLUMNS_MAX];
    bool right[COLUMNS_MAX];
};

void table_text(struct table *table, struct span text)
{
    text_escape(&table->cells, text.size > 0 ? text : span_of("-"));
    buf_append(&table->cells, "", 1);
}

void table_printf(struct table *table, const char *format, ...)
{
    struct buf text = {0};
    va_list args;

    va_start(args, format);
    buf_vprintf(&text, format, args);
    va_end(args);
    table_text(table, buf_span(&text));
    buf_release(&text);
}

static int width_of(const char *cell)
{
    mbstate_t state = {0};
    int width = 0;

    for (size_t left = strlen(cell); left > 0;) {
        wchar_t character = 0;
        size_t size = mbrtowc(&character, cell, left, &state);

        if (size > left)
            return width + (int)left;
        width += wcwidth(character) >= 0 ? wcwidth(character) : 1;
        cell += size;
        left -= size;
    }
    return width;
}

static void append_cell(struct buf *out, const struct layout *layout, size_t column,
                        const char *cell, int indent)
{
    int padding = layout->widths[column] - width_of(cell);
    int before = (column == 0 ? indent : GAP) + (layout->right[column] ? padding : 0);

    buf_printf(out, "%*s%s", before, "", cell);
    if (column == layout->count - 1)
        buf_append(out, "\n", 1);
    else if (!layout->right[column])
        buf_printf(out, "%*s", padding, "");
}

static void append_rows(const struct table *table, struct buf *out, int indent)
{
    const char *end = table->cells.data + table->cells.size;
    struct layout layout = {0};
    size_t index = 0;

    for (; table->headings[layout.count] != NULL; layout.count++) {
        const char *heading = table->headings[layout.count];

        assert(layout.count < COLUMNS_MAX);
        layout.right[layout.count] = *heading == '>';
        layout.widths[layout.count] = width_of(heading + (*heading == '>'));
    }
    assert(layout.count > 0);
    for (const char *cell = table->cells.data; cell < end; cell += strlen(cell) + 1) {
        int *width = &layout.widths[index++ % layout.count];

        *width = MAX(*width, width_of(cell));
    }
    for (index = 0; index < layout.count; index++)
        append_cell(out, &layout, index, table->headings[index] + layout.right[index], indent);
    for (const char *cell = table->cells.data; cell < end; cell += strlen(cell) + 1)
        append_cell(out, &layout, index++ % layout.count, cell, indent);
}

void table_finish(struct table *table, struct buf *out, int indent)
{
    /* Cells are UTF-8 in any locale. Without this one, a byte counts as a column. */
    locale_t utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0);
    locale_t before = uselocale(utf8);

    if (table->cells.failed)
        out->failed = true;
    else if (table->cells.size > 0)
        append_rows(table, out, indent);
    (void)uselocale(before);
    if (utf8 != (locale_t)0)
        freelocale(utf8);
    buf_release(&table->cells);
}

void table_work(struct table *table, struct span row, struct span http)
{
    struct span method = http.size > 0 ? http : member_text(row, "method");
    struct span label = member_text(row, "label");

    if (label.size == 0)
        table_text(table, method);
    else
        table_printf(table, "%.*s [%.*s]", (int)method.size, method.data, (int)label.size,
                     label.data);
}
