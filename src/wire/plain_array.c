/* plain_array.c: spell an array as nested lists. Its header is first read into a layout, which is
 * checked against the size of the data; so following the layout never leaves the data. */
#include "base/large.h"
#include "wire/pack.h"
#include "wire/read.h"
#include "wire/scan.h"
#include "wire/speller.h"
#include "wire/token.h"

#define HEADER_MAX (256 * KIB)

enum {
    GROWTH_GUESS = 4,
    AXES_MAX = 64, /* numpy's own limit */
};

enum node_kind {
    NODE_AXIS,   /* `count` times the next node, `stride` bytes apart */
    NODE_RECORD, /* `count` fields, each a node and its descendants */
    NODE_ITEM,
};

/* A layout is a tree of these, each ahead of its descendants. */
struct node {
    enum node_kind kind;
    uint64_t count, stride;
    uint64_t offset; /* of a field, in its record */
    size_t length;   /* of a field: the nodes from this one to the next field */
    struct item_type item;
};

struct layout {
    struct buf nodes;
    uint64_t item_size;
    bool has_records;
    bool has_objects; /* the data is then a MessagePack array of the items */
    struct span data;
    const char *mask; /* a byte for each item, or NULL */
};

static struct node *node_at(const struct layout *layout, size_t index)
{
    return (struct node *)(void *)layout->nodes.data + index;
}

static size_t node_count(const struct layout *layout)
{
    return layout->nodes.size / sizeof(struct node);
}

static bool add_node(struct layout *layout, struct node node)
{
    buf_append(&layout->nodes, &node, sizeof(node));
    return !layout->nodes.failed;
}

static bool read_type(struct layout *layout, struct span *rest, uint64_t *size);

/* A shape and then a type. Gives the size of one item, and of all. */
/* NOLINTNEXTLINE(misc-no-recursion): the header has been scanned */
static bool read_block(struct layout *layout, struct span *rest, bool by_column,
                       uint64_t *item_size, uint64_t *size)
{
    const size_t first = node_count(layout);
    uint32_t axes = 0;

    if (!read_array(rest, &axes) || axes > AXES_MAX)
        return false;
    for (uint32_t i = 0; i < axes; i++) {
        struct node axis = {.kind = NODE_AXIS};

        if (!read_uint(rest, &axis.count) || axis.count > UINT32_MAX || !add_node(layout, axis))
            return false;
    }
    if (!read_type(layout, rest, item_size))
        return false;
    *size = *item_size;
    for (uint32_t i = 0; i < axes; i++) {
        struct node *axis = node_at(layout, first + (by_column ? i : axes - 1 - i));

        axis->stride = *size;
        if (__builtin_mul_overflow(*size, axis->count, size))
            return false;
    }
    return true;
}

static bool read_list_of(struct span *rest, uint32_t wanted)
{
    uint32_t count = 0;

    return read_array(rest, &count) && count == wanted;
}

/* [name, offset, shape, type] */
/* NOLINTNEXTLINE(misc-no-recursion): the header has been scanned */
static bool read_field(struct layout *layout, struct span *rest, uint64_t record_size)
{
    const size_t first = node_count(layout);
    uint64_t offset = 0, item_size = 0, size = 0;
    struct span name;

    if (!read_list_of(rest, 4) || !read_str(rest, &name) || !read_uint(rest, &offset) ||
        !read_block(layout, rest, false, &item_size, &size) || layout->has_objects)
        return false;
    node_at(layout, first)->offset = offset;
    node_at(layout, first)->length = node_count(layout) - first;
    return offset <= record_size && size <= record_size - offset;
}

/* A string, or [size, fields] for a record. */
/* NOLINTNEXTLINE(misc-no-recursion): the header has been scanned */
static bool read_type(struct layout *layout, struct span *rest, uint64_t *size)
{
    struct node item = {.kind = NODE_ITEM};
    struct span text;
    uint32_t fields = 0;

    if (read_str(rest, &text)) {
        if (!item_type_parse(text, &item.item))
            return false;
        *size = item.item.size;
        layout->has_objects = item.item.kind == 'O';
        return add_node(layout, item);
    }
    layout->has_records = true;
    if (!read_list_of(rest, 2) || !read_uint(rest, size) || !read_array(rest, &fields) ||
        !add_node(layout, (struct node){.kind = NODE_RECORD, .count = fields}))
        return false;
    for (; fields > 0; fields--)
        if (!read_field(layout, rest, *size))
            return false;
    return true;
}

/* After a masked array's items come a byte for each, and then the item that fills in for them. */
static bool find_mask(struct layout *layout, uint64_t size)
{
    if (layout->item_size == 0 || size > layout->data.size ||
        layout->data.size - size != size / layout->item_size + layout->item_size ||
        layout->has_records)
        return false;
    layout->mask = layout->data.data + size;
    return true;
}

/* The header follows its size, and the data follows the header. */
static bool split_body(struct span body, struct span *header, struct span *data)
{
    uint32_t size = 0;

    if (body.size < sizeof(size))
        return false;
    memcpy(&size, body.data, sizeof(size));
    token_advance(&body, sizeof(size));
    *header = (struct span){body.data, be32toh(size)};
    if (header->size > MIN(body.size, HEADER_MAX))
        return false;
    *data = (struct span){body.data + header->size, body.size - header->size};
    return scan_whole(*header, 1) == SCAN_DONE;
}

/* The header is [form, order, shape, type]. */
static bool read_layout(struct layout *layout, struct span body)
{
    struct span header, form, order;
    uint64_t size = 0;

    if (!split_body(body, &header, &layout->data) || !read_list_of(&header, 4) ||
        !read_str(&header, &form) || !read_str(&header, &order))
        return false;

    const bool by_column = span_is(order, "F");
    if ((!by_column && !span_is(order, "C")) ||
        !read_block(layout, &header, by_column, &layout->item_size, &size))
        return false;
    if (layout->has_objects)
        return !by_column && size <= UINT32_MAX && read_list_of(&layout->data, (uint32_t)size);
    return span_is(form, "masked") ? find_mask(layout, size) : size == layout->data.size;
}

static bool holds_numbers(const struct layout *layout, const struct node *node)
{
    return node->kind == NODE_ITEM && item_is_number(&node->item) && layout->mask == NULL;
}

/* NOLINTNEXTLINE(misc-no-recursion): at most SCAN_DEPTH_MAX deep */
static bool spell_node(struct speller *speller, struct layout *layout, const struct node *node,
                       uint64_t at, unsigned depth)
{
    if (node->kind == NODE_ITEM && layout->mask != NULL && layout->mask[at / layout->item_size]) {
        pack_nil(speller->out);
        return speller_charge(speller, 0);
    }
    if (node->kind == NODE_ITEM && layout->has_objects)
        return spell_value(speller, &layout->data, depth);
    if (node->kind == NODE_ITEM)
        return spell_item(speller, &node->item, layout->data.data + at, depth) &&
               speller_charge(speller, node->item.size);

    const struct node *child = node + 1;
    bool spelled = spell_list_head(speller, node->count, depth);
    if (spelled && node->kind == NODE_AXIS && node->count > 0 && holds_numbers(layout, child))
        return spell_numbers(speller, &child->item, layout->data.data + at, node->stride,
                             node->count) &&
               speller_charge(speller, node->count * child->item.size);
    for (uint64_t i = 0; spelled && i < node->count; i++) {
        if (node->kind == NODE_AXIS) {
            spelled = spell_node(speller, layout, child, at + i * node->stride, depth + 1);
        } else {
            spelled = spell_node(speller, layout, child, at + child->offset, depth + 1);
            child += child->length;
        }
    }
    return spelled;
}

/* NOLINTNEXTLINE(misc-no-recursion): at most SCAN_DEPTH_MAX deep */
static bool spell_layout(struct speller *speller, struct layout *layout, unsigned depth)
{
    const struct node *root = node_at(layout, 0);

    /* A guess that is seldom short, and that costs nothing where it is long. */
    large_reserve(speller->out, MIN(GROWTH_GUESS * layout->data.size, speller->limit));

    /* An array with no axes that holds an object counts as a level, or they could nest for ever. */
    if (layout->has_objects && root->kind == NODE_ITEM)
        depth++;
    return spell_node(speller, layout, root, 0, depth) &&
           (!layout->has_objects || layout->data.size == 0 || speller_malformed(speller));
}

/* NOLINTNEXTLINE(misc-no-recursion): at most SCAN_DEPTH_MAX deep */
bool spell_array(struct speller *speller, struct span body, unsigned depth)
{
    struct layout layout = {0};
    bool spelled = false;

    if (read_layout(&layout, body))
        spelled = spell_layout(speller, &layout, depth);
    else if (layout.nodes.failed)
        speller_out_of_memory(speller);
    else
        speller_malformed(speller);
    buf_release(&layout.nodes);
    return spelled;
}
