/* codec.c: tie the C converters to the table of types in mwpool/_codec.py. Runs in the template. */
#include "codec.h"

struct codec codec;

static bool find(PyObject *table, const char *name, PyObject **out)
{
    *out = PyObject_GetAttrString(table, name);
    return *out != NULL;
}

bool codec_init(size_t max_bytes)
{
    PyObject *table = PyImport_ImportModule("mwpool._codec");
    bool found = table != NULL && find(table, "simplify", &codec.simplify) &&
                 find(table, "revive", &codec.revive) && find(table, "as_key", &codec.as_key) &&
                 find(table, "Ext", &codec.ext_type);

    Py_XDECREF(table);
    codec.max_bytes = max_bytes;
    codec_set_hooks(Py_None, Py_None);
    return found;
}

void codec_set_hooks(PyObject *encode, PyObject *decode)
{
    codec.encode_hook = encode;
    codec.decode_hook = decode;
}
