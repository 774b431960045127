/* encode.c: Python values to MessagePack. Runs in a worker, on any thread that holds the GIL. */
#include "codec.h"

#include "base/large.h"
#include "wire/scan.h"

enum {
    DEPTH_MAX = SCAN_DEPTH_MAX - 1, /* less the message around the value */
    SPARE_BYTES_MAX = 64 * KIB      /* a larger buffer is not worth its memory in an idle worker */
};

/* Kept between values, so that a small one costs no allocation. It is taken out while in use,
 * since a hook can let another thread in. */
static struct buf spare;

static bool encode_value(msgpack_packer *out, PyObject *value, int depth);

bool codec_raise_past_limit(PyObject *why)
{
    PyObject *error = PyObject_CallFunction(PyExc_OverflowError, "N", why);

    if (error != NULL && PyObject_SetAttrString(error, "past_limit", Py_True) == 0)
        PyErr_SetObject(PyExc_OverflowError, error);
    Py_XDECREF(error);
    return false;
}

static bool fits(const struct buf *buffer, size_t size)
{
    return size <= codec.max_bytes - buffer->size ||
           codec_raise_past_limit(PyUnicode_FromFormat(
               "it is larger than max_message, which is %zu bytes", codec.max_bytes));
}

static int append(void *buffer, const char *data, size_t size)
{
    if (!fits(buffer, size))
        return -1;

    char *end = buf_reserve(buffer, size);
    if (end == NULL) {
        PyErr_NoMemory();
        return -1;
    }
    buf_commit(buffer, size); /* first, or the buffer is read again after every copy */
    memcpy(end, data, size);
    return 0;
}

static bool encode_str(msgpack_packer *out, PyObject *value)
{
    PyObject *utf8 = PyUnicode_AsUTF8String(value);

    if (utf8 == NULL)
        return false;
    int failed = msgpack_pack_str_with_body(out, PyBytes_AsString(utf8), (size_t)Py_SIZE(utf8));
    Py_DECREF(utf8);
    return failed == 0;
}

static bool encode_ext(msgpack_packer *out, PyObject *value)
{
    PyObject *code = PyObject_GetAttrString(value, "code");
    PyObject *data = code != NULL ? PyObject_GetAttrString(value, "data") : NULL;
    const char *bytes = data != NULL ? PyBytes_AsString(data) : NULL;
    bool done = bytes != NULL && msgpack_pack_ext_with_body(out, bytes, (size_t)Py_SIZE(data),
                                                            (int8_t)PyLong_AsLong(code)) == 0;

    Py_XDECREF(code);
    Py_XDECREF(data);
    return done;
}

/* Where to write `size` more bytes; or NULL, with an exception. */
static char *reserve(struct buf *buffer, size_t size)
{
    if (!fits(buffer, size))
        return NULL;

    /* With some to spare, or the few bytes after a large array would double the buffer. */
    char *end = buf_reserve(buffer, size < buffer->room ? size : size + SPARE_BYTES_MAX);
    if (end == NULL)
        PyErr_NoMemory();
    else if (size >= LARGE_BYTES)
        large_ask_for_huge_pages(end, size); /* as numpy does for its arrays */
    return end;
}

/* The stable ABI of Python 3.9 cannot read a view's bytes, so this is `room[:] = part`. */
static bool append_part(struct buf *buffer, PyObject *part)
{
    if (PyBytes_Check(part))
        return append(buffer, PyBytes_AsString(part), (size_t)Py_SIZE(part)) == 0;

    Py_ssize_t size = PyObject_Length(part);
    char *end = size >= 0 ? reserve(buffer, (size_t)size) : NULL;
    PyObject *room = end != NULL ? PyMemoryView_FromMemory(end, size, VIEW_WRITE) : NULL;
    PyObject *all = room != NULL ? PySlice_New(NULL, NULL, NULL) : NULL;
    bool done = all != NULL && PyObject_SetItem(room, all, part) == 0;
    Py_XDECREF(all);
    Py_XDECREF(room);
    buf_commit(buffer, done ? (size_t)size : 0);
    return done;
}

static bool encode_typed(msgpack_packer *out, PyObject *typed)
{
    PyObject *parts = PyObject_GetAttrString(typed, "parts");
    PyObject *total = parts != NULL ? PyObject_GetAttrString(typed, "size") : NULL;
    size_t size = total != NULL ? PyLong_AsSize_t(total) : 0;
    bool done = PyErr_Occurred() == NULL && fits(out->data, size) &&
                msgpack_pack_ext(out, size, TYPED_EXTENSION) == 0;

    for (Py_ssize_t i = 0; done && i < PyTuple_Size(parts); i++)
        done = append_part(out->data, PyTuple_GetItem(parts, i));
    Py_XDECREF(total);
    Py_XDECREF(parts);
    return done;
}

/* What the table or the hook makes of a value that is not plain. */
static bool encode_other(msgpack_packer *out, PyObject *value, int depth)
{
    PyObject *simple =
        PyObject_CallFunctionObjArgs(codec.simplify, value, codec.encode_hook, codec.pack, NULL);
    bool done = false;

    if (simple == NULL)
        return false;
    if (PyObject_TypeCheck(simple, (PyTypeObject *)codec.typed_type))
        done = encode_typed(out, simple);
    else if (PyObject_TypeCheck(simple, (PyTypeObject *)codec.ext_type))
        done = encode_ext(out, simple);
    else if (simple != value)
        done = encode_value(out, simple, depth);
    else /* a proxy, which passes isinstance() for a type that it is not */
        PyErr_Format(PyExc_TypeError, "cannot encode a value of type %R", Py_TYPE(value));
    Py_DECREF(simple);
    return done;
}

static bool encode_int(msgpack_packer *out, PyObject *value, int depth)
{
    int overflow = 0;
    long long number = PyLong_AsLongLongAndOverflow(value, &overflow);

    if (overflow == 0)
        return msgpack_pack_long_long(out, number) == 0;
    unsigned long long large = PyLong_AsUnsignedLongLong(value);
    if (PyErr_Occurred() == NULL)
        return msgpack_pack_unsigned_long_long(out, large) == 0;
    PyErr_Clear();
    return encode_other(out, value, depth);
}

/* Holds on to an item, which a hook could take out of its container meanwhile. */
static bool encode_item(msgpack_packer *out, PyObject *item, int depth)
{
    if (item == NULL)
        return false;
    Py_INCREF(item);
    bool done = encode_value(out, item, depth + 1);
    Py_DECREF(item);
    return done;
}

static bool encode_array(msgpack_packer *out, PyObject *value, int depth)
{
    PyObject *(*item_at)(PyObject *, Py_ssize_t) =
        PyList_Check(value) ? PyList_GetItem : PyTuple_GetItem;
    Py_ssize_t count = Py_SIZE(value);
    bool done = msgpack_pack_array(out, (size_t)count) == 0;

    for (Py_ssize_t i = 0; done && i < count; i++)
        done = encode_item(out, item_at(value, i), depth);
    return done;
}

static bool encode_dict(msgpack_packer *out, PyObject *value, int depth)
{
    Py_ssize_t left = PyDict_Size(value);
    Py_ssize_t position = 0;
    PyObject *key = NULL;
    PyObject *item = NULL;
    bool done = msgpack_pack_map(out, (size_t)left) == 0;

    for (; done && left > 0; left--) {
        if (!PyDict_Next(value, &position, &key, &item)) {
            PyErr_SetString(PyExc_RuntimeError, "a dict changed size while it was being encoded");
            return false;
        }
        Py_INCREF(item);
        done = encode_item(out, key, depth) && encode_item(out, item, depth);
        Py_DECREF(item);
    }
    return done;
}

/* A subclass, such as OrderedDict, may have an order of its own. */
static bool encode_dict_subclass(msgpack_packer *out, PyObject *value, int depth)
{
    PyObject *plain = PyObject_CallFunctionObjArgs((PyObject *)&PyDict_Type, value, NULL);
    bool done = plain != NULL && encode_dict(out, plain, depth);

    Py_XDECREF(plain);
    return done;
}

static bool encode_container(msgpack_packer *out, PyObject *value, int depth)
{
    if (depth >= DEPTH_MAX)
        return codec_raise_past_limit(
            PyUnicode_FromFormat("it nests deeper than %d levels, or contains itself", DEPTH_MAX));
    if (PyDict_CheckExact(value))
        return encode_dict(out, value, depth);
    if (PyDict_Check(value))
        return encode_dict_subclass(out, value, depth);
    return encode_array(out, value, depth);
}

static bool encode_value(msgpack_packer *out, PyObject *value, int depth)
{
    unsigned long flags = PyType_GetFlags(Py_TYPE(value));

    if (value == Py_None)
        return msgpack_pack_nil(out) == 0;
    if (PyBool_Check(value))
        return (value == Py_True ? msgpack_pack_true(out) : msgpack_pack_false(out)) == 0;
    if (flags & Py_TPFLAGS_UNICODE_SUBCLASS)
        return encode_str(out, value);
    if (flags & Py_TPFLAGS_LONG_SUBCLASS)
        return encode_int(out, value, depth);
    if (flags & Py_TPFLAGS_BYTES_SUBCLASS)
        return msgpack_pack_bin_with_body(out, PyBytes_AsString(value), (size_t)Py_SIZE(value)) ==
               0;
    if (flags & (Py_TPFLAGS_LIST_SUBCLASS | Py_TPFLAGS_TUPLE_SUBCLASS | Py_TPFLAGS_DICT_SUBCLASS))
        return encode_container(out, value, depth);
    if (PyFloat_Check(value))
        return msgpack_pack_double(out, PyFloat_AsDouble(value)) == 0;
    if (PyByteArray_Check(value))
        return msgpack_pack_bin_with_body(out, PyByteArray_AsString(value),
                                          (size_t)Py_SIZE(value)) == 0;
    return encode_other(out, value, depth);
}

bool codec_encode(PyObject *value, struct buf *out)
{
    *out = spare;
    spare = (struct buf){0};
    if (encode_value(&(msgpack_packer){.data = out, .callback = append}, value, 0))
        return true;
    codec_release(out);
    return false;
}

void codec_release(struct buf *out)
{
    if (spare.data == NULL && out->size + out->room <= SPARE_BYTES_MAX) {
        buf_clear(out);
        spare = *out;
        *out = (struct buf){0};
    }
    buf_release(out);
}

PyObject *codec_pack(PyObject *self UNUSED, PyObject *value)
{
    struct buf encoded;

    if (!codec_encode(value, &encoded))
        return NULL;
    PyObject *bytes = PyBytes_FromStringAndSize(encoded.data, (Py_ssize_t)encoded.size);
    codec_release(&encoded);
    return bytes;
}
