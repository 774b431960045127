/* codec.h: Python values to and from MessagePack. The plain types are converted in C; the rest of
 * the table is in mwpool/_codec.py. Callers hold the GIL, and a failure sets a Python exception. */
#ifndef MW_PYTHON_CODEC_H
#define MW_PYTHON_CODEC_H

#include <Python.h>
#include <msgpack.h>
#include <mwpool/service.h>
#include <stdbool.h>

#include "base/buf.h"
#include "wire/typed.h"

/* Finds mwpool._codec. No value may encode to more than `max_bytes`. */
bool codec_init(size_t max_bytes);

/* The App's hooks, which it borrows; either may be None. */
void codec_set_hooks(PyObject *encode, PyObject *decode);

/* Fills `out`, which the caller then passes to codec_release. Raises OverflowError for a value
 * that is too large or too deep. */
bool codec_encode(PyObject *value, struct buf *out);
void codec_release(struct buf *out);

/* An OverflowError with the attribute `past_limit`, which tells it from a hook's own. Takes the
 * reference to `why`, and is always false. */
bool codec_raise_past_limit(PyObject *why);

/* `data` is one value that the router has checked. */
PyObject *codec_decode(const void *data, size_t size);
PyObject *codec_decode_object(const msgpack_object *value);

/* The members of a map, which does not itself pass through the hook. */
PyObject *codec_decode_members(const msgpack_object_map *map);

/* The same from bytes; or the items of an array, as a tuple. */
PyObject *codec_decode_items(const void *data, size_t size);

/* Gives a tuple in `*args`, and in `*keywords` a dict, or NULL if no argument is named. */
bool codec_decode_arguments(const struct mw_service_request *request, PyObject **args,
                            PyObject **keywords);

/* What encode.c and decode.c share. */
struct codec {
    PyObject *simplify, *revive, *as_key, *ext_type; /* from mwpool._codec */
    PyObject *typed_type, *private_copy;
    PyObject *pack, *unpack;             /* ours, for what sets and arrays hold */
    PyObject *encode_hook, *decode_hook; /* or None */
    size_t max_bytes;
};

extern struct codec codec;

PyObject *codec_pack(PyObject *self, PyObject *value);
PyObject *codec_unpack(PyObject *self, PyObject *buffer);

/* The stable ABI of Python 3.9 has PyMemoryView_FromMemory, but not the names of its flags. */
enum {
    VIEW_READ = 0x100,
    VIEW_WRITE = 0x200,
};

#define LARGE_BYTES (4 * MIB) /* from here on numpy uses huge pages */

#endif
