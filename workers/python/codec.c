/* codec.c: tie the C converters to the table of types in mwpool/_codec.py. Runs in the template. */
#include "codec.h"

struct codec codec;

static PyMethodDef pack = {"pack", codec_pack, METH_O, NULL};
static PyMethodDef unpack = {"unpack", codec_unpack, METH_O, NULL};

static bool find(const char *module_name, const char *name, PyObject **out)
{
    PyObject *module = PyImport_ImportModule(module_name);

    *out = module != NULL ? PyObject_GetAttrString(module, name) : NULL;
    Py_XDECREF(module);
    return *out != NULL;
}

static bool make(PyMethodDef *function, PyObject **out)
{
    *out = PyCFunction_NewEx(function, NULL, NULL);
    return *out != NULL;
}

bool codec_init(size_t max_bytes)
{
    bool found = find("mwpool._codec", "simplify", &codec.simplify) &&
                 find("mwpool._codec", "revive", &codec.revive) &&
                 find("mwpool._codec", "as_key", &codec.as_key) &&
                 find("mwpool._codec", "Ext", &codec.ext_type) &&
                 find("mwpool._typed", "Typed", &codec.typed_type) &&
                 find("mwpool._arrays", "private_copy", &codec.private_copy) &&
                 make(&pack, &codec.pack) && make(&unpack, &codec.unpack);

    codec.max_bytes = max_bytes;
    codec_set_hooks(Py_None, Py_None);
    return found;
}

void codec_set_hooks(PyObject *encode, PyObject *decode)
{
    codec.encode_hook = encode;
    codec.decode_hook = decode;
}
