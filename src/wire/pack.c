/* pack.c: append MessagePack values to a buffer. A failure is left in the buffer's `failed`, so
 * the packer's own results are not needed. */
#include "wire/pack.h"

#include "base/text.h"
#include "wire/read.h"

static int append(void *context, const char *data, size_t size)
{
    struct buf *out = context;

    buf_append(out, data, size);
    return out->failed ? -1 : 0;
}

/* msgpack-c would silently cut a size to 32 bits. */
static bool fits(struct buf *out, size_t size)
{
    if (size > UINT32_MAX)
        out->failed = true;
    return !out->failed;
}

msgpack_packer pack_into(struct buf *out)
{
    return (msgpack_packer){.data = out, .callback = append};
}

void pack_nil(struct buf *out)
{
    msgpack_packer packer = pack_into(out);

    (void)msgpack_pack_nil(&packer);
}

void pack_bool(struct buf *out, bool value)
{
    msgpack_packer packer = pack_into(out);

    (void)(value ? msgpack_pack_true(&packer) : msgpack_pack_false(&packer));
}

void pack_uint(struct buf *out, uint64_t value)
{
    msgpack_packer packer = pack_into(out);

    (void)msgpack_pack_uint64(&packer, value);
}

void pack_int(struct buf *out, int64_t value)
{
    msgpack_packer packer = pack_into(out);

    (void)msgpack_pack_int64(&packer, value);
}

void pack_double(struct buf *out, double value)
{
    msgpack_packer packer = pack_into(out);

    (void)msgpack_pack_double(&packer, value);
}

void pack_str(struct buf *out, struct span value)
{
    msgpack_packer packer = pack_into(out);

    if (fits(out, value.size))
        (void)msgpack_pack_str_with_body(&packer, value.data, value.size);
}

void pack_bin(struct buf *out, struct span value)
{
    msgpack_packer packer = pack_into(out);

    if (fits(out, value.size))
        (void)msgpack_pack_bin_with_body(&packer, value.data, value.size);
}

void pack_array(struct buf *out, size_t count)
{
    msgpack_packer packer = pack_into(out);

    if (fits(out, count))
        (void)msgpack_pack_array(&packer, count);
}

void pack_map(struct buf *out, size_t count)
{
    msgpack_packer packer = pack_into(out);

    if (fits(out, count))
        (void)msgpack_pack_map(&packer, count);
}

void pack_repaired(struct buf *out, struct span text)
{
    struct buf repaired = {0};

    if (text_is_utf8(text)) {
        pack_str(out, text);
        return;
    }
    text_repair(&repaired, text);
    if (repaired.failed)
        out->failed = true;
    pack_str(out, buf_span(&repaired));
    buf_release(&repaired);
}

void pack_text(struct buf *out, const char *text)
{
    if (text == NULL)
        pack_nil(out);
    else
        pack_repaired(out, span_of(text));
}

void pack_key_text(struct buf *out, const char *key, const char *text)
{
    pack_text(out, key);
    pack_text(out, text);
}

void pack_key_uint(struct buf *out, const char *key, uint64_t value)
{
    pack_text(out, key);
    pack_uint(out, value);
}

void pack_key_double(struct buf *out, const char *key, double value)
{
    pack_text(out, key);
    pack_double(out, value);
}

void pack_key_bool(struct buf *out, const char *key, bool value)
{
    pack_text(out, key);
    pack_bool(out, value);
}

void pack_key_encoded(struct buf *out, const char *key, struct span value)
{
    pack_text(out, key);
    if (value.size > 0)
        buf_append(out, value.data, value.size);
    else
        pack_nil(out);
}

void pack_map_without(struct buf *out, struct span map, const char *key, size_t more)
{
    struct buf kept = {0};
    struct span encoded, value, name;
    uint32_t count = 0;

    (void)read_map(&map, &count);
    for (; count > 0 && read_value(&map, &encoded) && read_value(&map, &value); count--) {
        const struct span member = {encoded.data, encoded.size + value.size};

        if (read_str(&encoded, &name) && span_is(name, key))
            continue;
        buf_append(&kept, member.data, member.size);
        more++;
    }
    pack_map(out, more);
    buf_append(out, kept.data, kept.size);
    out->failed |= kept.failed;
    buf_release(&kept);
}
