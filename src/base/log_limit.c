/* log_limit.c: rate-limit repeated log lines. */
#include "base/log_limit.h"

#include "base/clock.h"
#include "base/text.h"

/* FNV-1a. A collision costs no more than a shared allowance. */
static uint64_t hash_more(uint64_t hash, struct span bytes)
{
    for (size_t i = 0; i < bytes.size; i++)
        hash = (hash ^ (unsigned char)bytes.data[i]) * UINT64_C(0x100000001b3);
    return hash;
}

static uint64_t hash_line(const struct log_line *line)
{
    uint64_t hash = hash_more(UINT64_C(0xcbf29ce484222325), line->message);

    for (size_t i = 0; i < line->field_count; i++)
        hash = hash_more(hash, line->fields[i].value);
    return hash;
}

/* The key's allowance, else the least used one that owes no report, else NULL. */
static struct log_allowance *find(struct log_allowance *table, uint64_t key)
{
    struct log_allowance *spare = NULL;

    for (struct log_allowance *one = table; one < table + LOG_LIMIT_KEYS; one++) {
        if (one->key == key)
            return one;
        if (one->tally.count == 0 && (spare == NULL || one->refilled_ns < spare->refilled_ns))
            spare = one;
    }
    if (spare != NULL)
        *spare = (struct log_allowance){.key = key};
    return spare;
}

static bool spend(struct log_allowance *allowance, int64_t burst, int64_t per_second,
                  int64_t now_ns)
{
    const int64_t cost_ns = SECOND / per_second;

    if (allowance == NULL)
        return true;

    int64_t refilled_ns = MAX(allowance->refilled_ns, now_ns) + cost_ns;
    if (refilled_ns - now_ns > burst * cost_ns)
        return false;
    allowance->refilled_ns = refilled_ns;
    return true;
}

bool log_limit_admit(struct log_limit *limit, const struct log_line *line, int64_t now_ns)
{
    struct log_allowance *allowance = find(limit->texts, hash_line(line));

    if (spend(allowance, LOG_TEXT_BURST, LOG_TEXTS_A_SECOND, now_ns)) {
        allowance = find(limit->sites, line->site);
        if (spend(allowance, LOG_SITE_BURST, LOG_SITES_A_SECOND, now_ns))
            return true;
    }
    if (allowance->tally.count++ == 0) {
        limit->tallies++;
        allowance->report_ns = now_ns + SECOND;
        allowance->tally.level = line->level;
        text_copy(allowance->tally.sample, sizeof(allowance->tally.sample), line->message);
    }
    return false;
}

bool log_limit_take_tally(struct log_limit *limit, int64_t now_ns, struct log_tally *tally)
{
    for (unsigned i = 0; limit->tallies > 0 && i < 2 * LOG_LIMIT_KEYS; i++) {
        struct log_allowance *one =
            i < LOG_LIMIT_KEYS ? &limit->texts[i] : &limit->sites[i - LOG_LIMIT_KEYS];

        if (one->tally.count > 0 && one->report_ns <= now_ns) {
            *tally = one->tally;
            one->tally.count = 0;
            limit->tallies--;
            return true;
        }
    }
    return false;
}
