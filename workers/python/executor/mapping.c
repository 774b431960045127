/* mapping.c: the extension mwpool._executor._native, a mapped file as a Python buffer. Runs in an
 * executor's owner and in its workers, and so links to nothing. See _native.pyi there. */
#include <Python.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/util.h"

/* Python 3.9 has these, just as they joined the stable ABI in 3.11, but its headers hide them. */
#define SLOT_GET_BUFFER 1
#ifndef PyBUF_SIMPLE
typedef struct buffer_view Py_buffer;
int PyBuffer_FillInfo(Py_buffer *view, PyObject *exporter, void *memory, Py_ssize_t size,
                      int read_only, int flags);
#endif

struct mapping {
    PyObject head;
    void *memory;
    size_t size;
};

static size_t mapping_count;

static PyObject *mapping_new(PyTypeObject *type, PyObject *args, PyObject *keywords UNUSED)
{
    int fd = -1;
    int is_shared = 0;
    struct stat file;

    if (!PyArg_ParseTuple(args, "ip", &fd, &is_shared))
        return NULL;
    if (fstat(fd, &file) != 0)
        return PyErr_SetFromErrno(PyExc_OSError);

    size_t size = (size_t)file.st_size;
    int sharing = is_shared ? MAP_SHARED : MAP_PRIVATE;
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, sharing, fd, 0);
    if (memory == MAP_FAILED)
        return PyErr_SetFromErrno(PyExc_OSError);

    struct mapping *mapping = (struct mapping *)PyType_GenericAlloc(type, 0);
    if (mapping == NULL) {
        (void)munmap(memory, size); /* it cannot fail for a whole mapping */
        return NULL;
    }
    mapping->memory = memory;
    mapping->size = size;
    mapping_count++;
    return &mapping->head;
}

static void mapping_free(struct mapping *mapping)
{
    PyTypeObject *type = Py_TYPE(&mapping->head);

    (void)munmap(mapping->memory, mapping->size);
    mapping_count--;
    PyObject_Free(mapping);
    Py_DECREF(type);
}

static int mapping_get_buffer(struct mapping *mapping, Py_buffer *view, int flags)
{
    return PyBuffer_FillInfo(view, &mapping->head, mapping->memory, (Py_ssize_t)mapping->size, 0,
                             flags);
}

static PyObject *mapping_swap(PyObject *self, PyObject *args)
{
    struct mapping *mapping = (struct mapping *)self;
    _Atomic unsigned *words = mapping->memory;
    unsigned index = 0;
    unsigned expected = 0;
    unsigned wanted = 0;

    if (!PyArg_ParseTuple(args, "III", &index, &expected, &wanted))
        return NULL;
    if (index >= mapping->size / sizeof(*words))
        return PyErr_Format(PyExc_IndexError, "the mapping has no word %u", index);
    atomic_compare_exchange_strong(&words[index], &expected, wanted);
    return PyLong_FromUnsignedLong(expected);
}

static PyObject *count_mappings(PyObject *self UNUSED, PyObject *none UNUSED)
{
    return PyLong_FromSize_t(mapping_count);
}

/* The Pythons of conda and uv are built for a C library that had none, and lack os.memfd_create. */
static PyObject *create_memory_file(PyObject *self UNUSED, PyObject *args)
{
    const char *name = NULL;

    if (!PyArg_ParseTuple(args, "s", &name))
        return NULL;

    int fd = memfd_create(name, MFD_CLOEXEC);
    return fd >= 0 ? PyLong_FromLong(fd) : PyErr_SetFromErrno(PyExc_OSError);
}

static PyObject *make_type(void)
{
    static PyMethodDef methods[] = {{"swap", mapping_swap, METH_VARARGS, NULL}, {NULL}};
    static PyType_Slot slots[] = {
        {Py_tp_new, mapping_new},
        {Py_tp_dealloc, mapping_free},
        {Py_tp_methods, methods},
        {SLOT_GET_BUFFER, mapping_get_buffer},
        {0, NULL},
    };
    static PyType_Spec spec = {
        .name = "mwpool._executor._native.Mapping",
        .basicsize = sizeof(struct mapping),
        .flags = Py_TPFLAGS_DEFAULT,
        .slots = slots,
    };

    return PyType_FromSpec(&spec);
}

__attribute__((visibility("default"))) PyObject *PyInit__native(void);

PyObject *PyInit__native(void)
{
    static PyMethodDef functions[] = {
        {"count_mappings", count_mappings, METH_NOARGS, NULL},
        {"create_memory_file", create_memory_file, METH_VARARGS, NULL},
        {NULL}};
    static PyModuleDef definition = {
        .m_base = PyModuleDef_HEAD_INIT,
        .m_name = "mwpool._executor._native",
        .m_size = -1,
        .m_methods = functions,
    };
    PyObject *type = make_type();
    PyObject *module = type != NULL ? PyModule_Create(&definition) : NULL;

    if (module != NULL && PyModule_AddObject(module, "Mapping", type) == 0)
        return module;
    Py_XDECREF(type);
    Py_XDECREF(module);
    return NULL;
}
