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
static msgpack_sbuffer spare;

static PyObject *inner_overflow; /* what codec_pack last raised at one of our limits */

static bool encode_value(msgpack_packer *out, PyObject *value, int depth);

static bool fits(const msgpack_sbuffer *buffer, size_t size)
{
    if (size <= codec.max_bytes - buffer->size)
        return true;
    PyErr_Format(PyExc_OverflowError, "it is larger than max_message, which is %zu bytes",
                 codec.max_bytes);
    return false;
}

static int append(void *target, const char *data, size_t size)
{
    msgpack_sbuffer *buffer = target;

    if (!fits(buffer, size))
        return -1;
    if (msgpack_sbuffer_write(buffer, data, size) != 0) {
        PyErr_NoMemory();
        return -1;
    }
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

static bool reserve(msgpack_sbuffer *buffer, size_t size)
{
    if (!fits(buffer, size))
        return false;
    if (size <= buffer->alloc - buffer->size)
        return true;

    size_t capacity = MAX(buffer->size + size + SPARE_BYTES_MAX, 2 * buffer->alloc);
    char *data = realloc(buffer->data, capacity);
    if (data == NULL) {
        PyErr_NoMemory();
        return false;
    }
    buffer->data = data;
    buffer->alloc = capacity;
    if (size >= LARGE_BYTES)
        large_ask_for_huge_pages(data + buffer->size, size); /* as numpy does for its arrays */
    return true;
}

/* The stable ABI of Python 3.9 cannot read a view's bytes, so this is `room[:] = part`. */
static bool append_part(msgpack_sbuffer *buffer, PyObject *part)
{
    if (PyBytes_Check(part))
        return append(buffer, PyBytes_AsString(part), (size_t)Py_SIZE(part)) == 0;

    Py_ssize_t size = PyObject_Length(part);
    if (size < 0 || !reserve(buffer, (size_t)size))
        return false;

    PyObject *room = PyMemoryView_FromMemory(buffer->data + buffer->size, size, VIEW_WRITE);
    PyObject *all = room != NULL ? PySlice_New(NULL, NULL, NULL) : NULL;
    bool done = all != NULL && PyObject_SetItem(room, all, part) == 0;
    Py_XDECREF(all);
    Py_XDECREF(room);
    buffer->size += done ? (size_t)size : 0;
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

/* A limit of ours is known from a hook's own OverflowError by having no traceback. It gains one on
 * its way out of a set or an array, so it is raised afresh. */
static void restore_overflow(void)
{
    PyObject *type = NULL;
    PyObject *error = NULL;
    PyObject *traceback = NULL;

    PyErr_Fetch(&type, &error, &traceback);
    if (error != NULL && error == inner_overflow) {
        PyErr_Format(PyExc_OverflowError, "%S", error);
        Py_XDECREF(type);
        Py_XDECREF(error);
        Py_XDECREF(traceback);
    } else {
        PyErr_Restore(type, error, traceback);
    }
    Py_CLEAR(inner_overflow);
}

/* What the table or the hook makes of a value that is not plain. */
static bool encode_other(msgpack_packer *out, PyObject *value, int depth)
{
    PyObject *simple =
        PyObject_CallFunctionObjArgs(codec.simplify, value, codec.encode_hook, codec.pack, NULL);
    bool done = false;

    if (simple == NULL) {
        restore_overflow();
        return false;
    }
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
    if (depth >= DEPTH_MAX) {
        PyErr_Format(PyExc_OverflowError, "it nests deeper than %d levels, or contains itself",
                     DEPTH_MAX);
        return false;
    }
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

bool codec_encode(PyObject *value, msgpack_sbuffer *out)
{
    msgpack_packer packer;

    *out = spare;
    msgpack_sbuffer_init(&spare);
    msgpack_packer_init(&packer, out, append);
    if (encode_value(&packer, value, 0))
        return true;
    codec_release(out);
    return false;
}

void codec_release(msgpack_sbuffer *out)
{
    if (spare.data == NULL && out->alloc <= SPARE_BYTES_MAX) {
        spare = *out;
        msgpack_sbuffer_clear(&spare);
    } else {
        msgpack_sbuffer_destroy(out);
    }
    msgpack_sbuffer_init(out);
}

static void note_overflow(void)
{
    PyObject *type = NULL;
    PyObject *error = NULL;
    PyObject *traceback = NULL;

    PyErr_Fetch(&type, &error, &traceback);
    if (type == PyExc_OverflowError && traceback == NULL) {
        PyErr_NormalizeException(&type, &error, &traceback);
        Py_CLEAR(inner_overflow);
        Py_XINCREF(error);
        inner_overflow = error;
    }
    PyErr_Restore(type, error, traceback);
}

PyObject *codec_pack(PyObject *self UNUSED, PyObject *value)
{
    msgpack_sbuffer encoded;

    if (!codec_encode(value, &encoded)) {
        note_overflow();
        return NULL;
    }
    PyObject *bytes = PyBytes_FromStringAndSize(encoded.data, (Py_ssize_t)encoded.size);
    codec_release(&encoded);
    return bytes;
}
