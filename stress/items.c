/* items.c: hold each item and result against what its request should have got. */
#include "items.h"

#include <inttypes.h>

#include "stats.h"
#include "violations.h"
#include "wire/read.h"

/* A plain result reads as an item 0. */
struct item {
    uint64_t serial, index;
    struct span padding;
};

static uint32_t expected_count(const struct request *request)
{
    return request->spec.method->streams ? request->spec.plan.items : 1;
}

static bool parse(struct span bytes, struct item *item)
{
    uint32_t parts;

    *item = (struct item){0};
    return read_array(&bytes, &parts) && read_uint(&bytes, &item->serial) &&
           read_bin(&bytes, &item->padding) &&
           (parts == 2 || (parts == 3 && read_uint(&bytes, &item->index)));
}

static bool is_own(const struct request *request, const struct item *item)
{
    struct span padding = requests_padding(request);

    padding.size = witness_item_padding(request->spec.padding, item->index);
    return item->serial == request->serial && item->index < expected_count(request) &&
           span_equal(item->padding, padding);
}

/* Whether an item that was skipped is lost or only out of order shows later. */
static bool enter(struct request *request, uint32_t index)
{
    struct item_ledger *ledger = &request->items;
    const bool was_skipped = index >= ledger->gap_start && index < ledger->gap_end;

    if (was_skipped) {
        violations_add(VIOLATION_REORDERED_ITEM, request, "item %u came after item %u", index,
                       ledger->count - 1);
        ledger->gap_start += index == ledger->gap_start;
        return false;
    }
    if (index < ledger->count) {
        violations_add(VIOLATION_REPEATED_ITEM, request, "item %u came a second time", index);
        return false;
    }
    if (request->state == REQUEST_ANSWERED) {
        violations_add(VIOLATION_REORDERED_ITEM, request, "item %u came after the answer", index);
        return false;
    }
    if (index > ledger->count && ledger->gap_start == ledger->gap_end) {
        ledger->gap_start = ledger->count;
        ledger->gap_end = index;
    }
    ledger->count = index + 1;
    stats.items++;
    return true;
}

bool items_take(struct request *request, struct span bytes)
{
    struct item item;

    if (parse(bytes, &item) && is_own(request, &item))
        return enter(request, (uint32_t)item.index);
    if (item.serial != request->serial && item.serial != 0)
        violations_add(VIOLATION_MISDELIVERED_ITEM, request, "it got an item of request %" PRIu64,
                       item.serial);
    else
        violations_add(VIOLATION_MISDELIVERED_ITEM, request, "it got an item that no handler made");
    return false;
}

static bool refuse(const struct request *request, const char *problem)
{
    violations_add(VIOLATION_WRONG, request, "%s", problem);
    return false;
}

static bool take_list(struct request *request, struct span list)
{
    struct span item;
    uint32_t count;
    bool ok = true;

    if (!read_array(&list, &count))
        return refuse(request, "the result is not the list of its items");
    while (count-- > 0 && read_value(&list, &item))
        ok &= items_take(request, item);
    return ok;
}

bool items_take_result(struct request *request, struct span result)
{
    struct item item;

    if (request->spec.reader != READER_NONE) {
        if (!read_nil(&result))
            return refuse(request, "its stream ended with a result other than nil");
    } else if (!request->spec.method->streams) {
        return (parse(result, &item) && is_own(request, &item)) ||
               refuse(request, "the result is not this request's");
    } else if (!take_list(request, result)) {
        return false;
    }
    if (request->items.count == expected_count(request))
        return true;
    violations_add(VIOLATION_LOST_ITEM, request, "it succeeded after %u items of %u",
                   request->items.count, expected_count(request));
    return false;
}

void items_check_gap(const struct request *request)
{
    if (request->items.gap_start < request->items.gap_end)
        violations_add(VIOLATION_LOST_ITEM, request, "item %u never came, but item %u did",
                       request->items.gap_start, request->items.gap_end);
}
