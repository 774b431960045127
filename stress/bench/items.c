/* items.c: read one stream through libmwpool, check each item, and print the items a second.
 *
 *     items ENDPOINT METHOD COUNT
 */
#include <err.h>
#include <mwpool/client.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "payload.h"
#include "wire/pack.h"

static void check_item(const struct mw_answer *answer, uint64_t number)
{
    const msgpack_object *item = mw_answer_result(answer);
    const struct payload_item expected = payload_item(number);

    if (item == NULL || item->type != MSGPACK_OBJECT_BIN ||
        item->via.bin.size != sizeof(expected) ||
        memcmp(item->via.bin.ptr, &expected, sizeof(expected)) != 0)
        errx(1, "item %llu is missing, changed or out of order", (unsigned long long)number);
}

/* Returns how many items came. */
static uint64_t read_stream(struct mw_client *client, uint32_t stream)
{
    struct mw_answer *answer;
    uint64_t count = 0;

    while (mw_answer_is_item(answer = mw_client_next_item(client, stream))) {
        check_item(answer, count++);
        mw_answer_free(answer);
    }
    if (mw_answer_code(answer) != MW_OK)
        errx(1, "%s: %s", mw_code_name(mw_answer_code(answer)), mw_answer_message(answer));
    mw_answer_free(answer);
    return count;
}

int main(int argc, char **argv)
{
    struct buf params = {0};
    uint32_t stream;

    if (argc != 4)
        errx(2, "usage: items ENDPOINT METHOD COUNT");
    const uint64_t count = strtoull(argv[3], NULL, 10);
    pack_array(&params, 1);
    pack_uint(&params, count);

    const int64_t begin_ns = clock_now_ns();
    struct mw_client *client = mw_client_open(argv[1], NULL);
    if (client == NULL || mw_client_stream(client, argv[2], params.data, params.size, NULL, NULL,
                                           NULL, &stream) != MW_OK)
        errx(1, "%s", mw_client_error());
    if (read_stream(client, stream) != count)
        errx(1, "the stream has the wrong number of items");
    (void)printf("%.0f\n", (double)count / clock_seconds(clock_now_ns() - begin_ns));
    mw_client_close(client);
    buf_release(&params);
    return 0;
}
