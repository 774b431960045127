/* schemas.c: give each of the methods' named schemas one place and one name in the document. Runs
 * in the gateway. They come from workers, and are doubted. */
#include "services/gateway/schemas.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <uthash.h>

#include "base/alloc.h"
#include "wire/json_stream.h"
#include "wire/read.h"

#define LOCAL_PREFIX "\"#/$defs/"
#define PUBLIC_PREFIX "\"#/components/schemas/"

enum {
    STEM_MAX = 100,
};

struct schema_name {
    char stem[STEM_MAX + 1];
    char published[STEM_MAX + sizeof("-4294967295")];
    unsigned namesakes; /* of the first with its stem: how many there are */
    bool is_written;
    UT_hash_handle in_keys, in_stems;
    char key[];
};

bool json_append(struct buf *out, struct span value)
{
    struct json_writer writer = {value, MW_JSON_COMPACT};
    const size_t size = out->size;

    if (json_writer_next(&writer, out, SIZE_MAX) == 0)
        return true;
    buf_truncate(out, size);
    return false;
}

static struct schema_name *find(const struct schemas *schemas, struct span key)
{
    struct schema_name *name;

    HASH_FIND(in_keys, schemas->by_key, key.data, key.size, name);
    return name;
}

static void publish(struct schemas *schemas, struct schema_name *name)
{
    struct schema_name *first;

    HASH_FIND(in_stems, schemas->by_stem, name->stem, strlen(name->stem), first);
    if (first != NULL) {
        (void)snprintf(name->published, sizeof(name->published), "%s-%u", name->stem,
                       ++first->namesakes);
        return;
    }
    name->namesakes = 1;
    memcpy(name->published, name->stem, sizeof(name->stem));
    HASH_ADD(in_stems, schemas->by_stem, stem, strlen(name->stem), name);
}

void schemas_reserve(struct schemas *schemas, struct span key)
{
    if (key.size == 0 || find(schemas, key) != NULL)
        return;

    struct schema_name *name = xcalloc(1, sizeof(*name) + key.size);
    const size_t size = CLAMP(span_find(key, 0, '.'), (size_t)1, (size_t)STEM_MAX);
    for (size_t i = 0; i < size; i++)
        name->stem[i] = isalnum((unsigned char)key.data[i]) ? key.data[i] : '_';
    memcpy(name->key, key.data, key.size);
    HASH_ADD(in_keys, schemas->by_key, key, key.size, name);
    publish(schemas, name);
}

static bool next_definition(struct span *rest, struct span *key, struct span *schema)
{
    return read_str(rest, key) && read_value(rest, schema);
}

/* All get their names first, since they may refer to each other. */
void schemas_add(struct schemas *schemas, struct span definitions)
{
    struct span key, schema;
    uint32_t count;

    if (!read_map(&definitions, &count))
        return;
    for (struct span rest = definitions; next_definition(&rest, &key, &schema);)
        schemas_reserve(schemas, key);
    for (struct span rest = definitions; next_definition(&rest, &key, &schema);) {
        struct schema_name *name = find(schemas, key);

        if (name == NULL || name->is_written)
            continue;
        name->is_written = true;
        buf_printf(&schemas->text, ",\"%s\":", name->published);
        schemas_write(schemas, &schemas->text, schema, "{}");
    }
}

/* Any string that is just a reference counts, since a discriminator's mapping has them too. */
static void relink(const struct schemas *schemas, struct buf *out, struct span text)
{
    const size_t prefix_size = strlen(LOCAL_PREFIX);

    for (const char *at; (at = memmem(text.data, text.size, LOCAL_PREFIX, prefix_size)) != NULL;) {
        const size_t before = (size_t)(at - text.data);
        const struct span after = span_after(text, before + prefix_size);
        const struct span key = {after.data, span_find(after, 0, '"')};
        const struct schema_name *name = find(schemas, key);

        buf_append(out, text.data, name != NULL ? before : before + prefix_size);
        if (name != NULL)
            buf_printf(out, PUBLIC_PREFIX "%s", name->published);
        text = span_after(after, name != NULL ? key.size : 0);
    }
    buf_append(out, text.data, text.size);
}

void schemas_write(const struct schemas *schemas, struct buf *out, struct span schema,
                   const char *otherwise)
{
    struct span members = schema;
    struct buf text = {0};
    uint32_t count;

    if (read_map(&members, &count) && json_append(&text, schema))
        relink(schemas, out, buf_span(&text));
    else
        buf_printf(out, "%s", otherwise);
    out->failed |= text.failed;
    buf_release(&text);
}

void schemas_release(struct schemas *schemas)
{
    struct schema_name *name = schemas->by_key;

    HASH_CLEAR(in_stems, schemas->by_stem);
    HASH_CLEAR(in_keys, schemas->by_key);
    while (name != NULL) {
        struct schema_name *next = name->in_keys.next;

        free(name);
        name = next;
    }
    buf_release(&schemas->text);
}
