/* decode.c: MessagePack to Python values. Runs in a worker, on any thread that holds the GIL.
 * The router has checked the counts and the depth, so msgpack-c may allocate by them. */
#include "codec.h"

#include "wire/message.h"

/* Kept between values, so that a small one costs no allocation. It is taken out while in use,
 * since a hook can let another thread in. */
static msgpack_zone *spare;

/* Fills a new list or tuple, or drops it. */
static PyObject *fill(PyObject *sequence, int (*set_item)(PyObject *, Py_ssize_t, PyObject *),
                      const msgpack_object_array *array)
{
    for (uint32_t i = 0; sequence != NULL && i < array->size; i++) {
        PyObject *item = codec_decode_object(&array->ptr[i]);

        if (item == NULL || set_item(sequence, i, item) != 0)
            Py_CLEAR(sequence);
    }
    return sequence;
}

static PyObject *decode_key(const msgpack_object *value)
{
    PyObject *key = codec_decode_object(value);

    if (key == NULL || (value->type != MSGPACK_OBJECT_ARRAY && value->type != MSGPACK_OBJECT_MAP))
        return key;
    PyObject *hashable = PyObject_CallFunctionObjArgs(codec.as_key, key, NULL);
    Py_DECREF(key);
    return hashable;
}

PyObject *codec_decode_members(const msgpack_object_map *map)
{
    PyObject *dict = PyDict_New();

    for (uint32_t i = 0; dict != NULL && i < map->size; i++) {
        PyObject *key = decode_key(&map->ptr[i].key);
        PyObject *item = key != NULL ? codec_decode_object(&map->ptr[i].val) : NULL;

        if (item == NULL || PyDict_SetItem(dict, key, item) != 0)
            Py_CLEAR(dict);
        Py_XDECREF(key);
        Py_XDECREF(item);
    }
    return dict;
}

static PyObject *decode_map(const msgpack_object_map *map)
{
    PyObject *dict = codec_decode_members(map);

    if (dict == NULL || codec.decode_hook == Py_None)
        return dict;
    PyObject *replacement = PyObject_CallFunctionObjArgs(codec.decode_hook, dict, NULL);
    Py_DECREF(dict);
    return replacement;
}

/* Python code may hold on to what it is given, so it gets a copy. */
static PyObject *copy_of(const msgpack_object_ext *ext)
{
    if (ext->type != TYPED_EXTENSION || ext->size < LARGE_BYTES)
        return PyBytes_FromStringAndSize(ext->ptr, ext->size);

    PyObject *view = PyMemoryView_FromMemory((char *)ext->ptr, ext->size, VIEW_READ);
    PyObject *copy =
        view != NULL ? PyObject_CallFunctionObjArgs(codec.private_copy, view, NULL) : NULL;
    Py_XDECREF(view);
    return copy;
}

static PyObject *decode_extension(const msgpack_object_ext *ext)
{
    PyObject *data = copy_of(ext);

    if (data == NULL)
        return NULL;
    return PyObject_CallFunction(codec.revive, "iNOO", (int)ext->type, data, codec.decode_hook,
                                 codec.unpack);
}

PyObject *codec_decode_object(const msgpack_object *value)
{
    const msgpack_object_union *via = &value->via;

    switch (value->type) {
    case MSGPACK_OBJECT_NIL:
        break;
    case MSGPACK_OBJECT_BOOLEAN:
        return PyBool_FromLong(via->boolean);
    case MSGPACK_OBJECT_POSITIVE_INTEGER:
        return PyLong_FromUnsignedLongLong(via->u64);
    case MSGPACK_OBJECT_NEGATIVE_INTEGER:
        return PyLong_FromLongLong(via->i64);
    case MSGPACK_OBJECT_FLOAT32:
    case MSGPACK_OBJECT_FLOAT64:
        return PyFloat_FromDouble(via->f64);
    case MSGPACK_OBJECT_STR:
        return PyUnicode_DecodeUTF8(via->str.ptr, via->str.size, NULL);
    case MSGPACK_OBJECT_BIN:
        return PyBytes_FromStringAndSize(via->bin.ptr, via->bin.size);
    case MSGPACK_OBJECT_ARRAY:
        return fill(PyList_New(via->array.size), PyList_SetItem, &via->array);
    case MSGPACK_OBJECT_MAP:
        return decode_map(&via->map);
    case MSGPACK_OBJECT_EXT:
        return decode_extension(&via->ext);
    }
    Py_RETURN_NONE;
}

static PyObject *unpack(const void *data, size_t size, PyObject *(*convert)(const msgpack_object *))
{
    msgpack_zone *zone = spare != NULL ? spare : msgpack_zone_new(MSGPACK_ZONE_CHUNK_SIZE);
    msgpack_object value;
    PyObject *decoded = NULL;

    spare = NULL;
    if (zone == NULL)
        return PyErr_NoMemory();

    msgpack_unpack_return outcome = msgpack_unpack(data, size, NULL, zone, &value);
    if (outcome == MSGPACK_UNPACK_SUCCESS)
        decoded = convert(&value);
    else if (outcome == MSGPACK_UNPACK_NOMEM_ERROR)
        PyErr_NoMemory();
    else
        PyErr_SetString(PyExc_ValueError, "it is not one MessagePack value");
    if (spare != NULL) {
        msgpack_zone_free(zone);
    } else {
        msgpack_zone_clear(zone);
        spare = zone;
    }
    return decoded;
}

PyObject *codec_decode(const void *data, size_t size)
{
    return unpack(data, size, codec_decode_object);
}

/* The router has not looked inside the typed value that these bytes come from. */
PyObject *codec_unpack(PyObject *self UNUSED, PyObject *buffer)
{
    PyObject *bytes = PyBytes_FromObject(buffer);
    PyObject *value = NULL;

    if (bytes == NULL)
        return NULL;

    const struct span encoded = {PyBytes_AsString(bytes), (size_t)Py_SIZE(bytes)};
    if (message_check_params(encoded) == MW_OK)
        value = codec_decode(encoded.data, encoded.size);
    else
        PyErr_SetString(PyExc_ValueError, "a typed value is malformed, or nests too deeply");
    Py_DECREF(bytes);
    return value;
}

static PyObject *decode_items(const msgpack_object *list)
{
    if (list->type == MSGPACK_OBJECT_ARRAY)
        return fill(PyTuple_New(list->via.array.size), PyTuple_SetItem, &list->via.array);
    if (list->type == MSGPACK_OBJECT_MAP)
        return codec_decode_members(&list->via.map);
    return PyErr_Format(PyExc_ValueError, "they are neither an array nor a map");
}

PyObject *codec_decode_items(const void *data, size_t size)
{
    return unpack(data, size, decode_items);
}

bool codec_decode_arguments(const struct mw_service_request *request, PyObject **args,
                            PyObject **keywords)
{
    *keywords = NULL;
    *args = codec_decode_items(request->params.ptr, request->params.size);
    if (*args == NULL)
        return false;
    if (!PyTuple_CheckExact(*args)) {
        *keywords = *args;
        *args = PyTuple_New(0);
    } else if (request->kwargs.size > 0) {
        *keywords = codec_decode_items(request->kwargs.ptr, request->kwargs.size);
        if (*keywords == NULL)
            Py_CLEAR(*args);
    }
    if (*args == NULL)
        Py_CLEAR(*keywords);
    return *args != NULL;
}
