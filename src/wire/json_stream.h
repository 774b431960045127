/* json_stream.h: convert between JSON and MessagePack a piece at a time, by the rules of
 * mwpool/json.h, so that an event loop can do other work between the pieces of a large value. */
#ifndef MW_WIRE_JSON_STREAM_H
#define MW_WIRE_JSON_STREAM_H

#include <mwpool/json.h>
#include <stdint.h>

#include "base/buf.h"
#include "wire/key_set.h"
#include "wire/scan.h"

/* JSON to MessagePack, in time and memory that are linear in the text. */
struct json_reader;

/* The MessagePack may take `limit` bytes. NULL if memory ran out. */
struct json_reader *json_reader_create(size_t limit);
void json_reader_destroy(struct json_reader **reader);

/* Takes the next piece, which may end anywhere. The work is in proportion to the piece, except that
 * a string is converted by the call that brings its end. Returns 0, or from the first failure on:
 *   EINVAL    the text is not JSON
 *   ERANGE    it is JSON that cannot be converted
 *   EMSGSIZE  it does not fit the limit
 *   ENOMEM */
int json_reader_feed(struct json_reader *reader, struct span piece);

/* Ends the text, and returns the same. On success the value is moved to the zeroed `packed`. */
int json_reader_finish(struct json_reader *reader, struct buf *packed);

/* After a failure: what is wrong and where, in UTF-8 that is safe to show. */
const char *json_reader_error(const struct json_reader *reader);

/* MessagePack to JSON. To start, set `rest` to one encoded value, which must outlive the writer,
 * and `flags` to those of mwpool/json.h; zero the others. */
struct json_writer {
    struct span rest;
    unsigned flags;
    bool lets_keys_repeat; /* for text that people read, and no program */

    char why[160]; /* after ERANGE: a phrase that can follow the value's name */

    bool in_key;
    struct span string; /* what is left of one that is partly written */
    bool as_base64;
    const char *string_end; /* what closes it; NULL between strings */
    unsigned depth;
    struct json_writer_level {
        uint64_t written; /* of its values, in which keys count */
        uint64_t count;
        bool is_map;
        struct key_set keys;
    } levels[SCAN_DEPTH_MAX];
};

/* Appends about `size` bytes, or the rest if that is less, to an `out` that still holds the earlier
 * pieces. Only a map's key is never split. Returns 0 when the text is complete, or:
 *   EAGAIN  there is more
 *   EINVAL  the value is malformed, or nested too deep
 *   ERANGE  JSON cannot hold it, as when two keys of a map come out alike
 *   ENOMEM */
int json_writer_next(struct json_writer *writer, struct buf *out, size_t size);

/* Needed only to give up after EAGAIN. */
void json_writer_release(struct json_writer *writer);

/* json_refusal.c: what a reader is told after ERANGE. */

/* Appends the error map that stands in for a result; or, for an encoded `error`, that one without
 * its data. */
void json_pack_stand_in(struct buf *out, struct span error, const char *why);

/* Appends the member `error` to the open object that counts an event as missed. */
void json_explain_gap(struct buf *json, struct span tag, const char *why, unsigned flags);

#endif
