/* mapping.c: the extension mwpool._executor._native, a mapped file as a Python buffer. Runs in an
 * executor's owner and in its workers, and so links to nothing. See _native.pyi there. */
#include <Python.h>
#include <stdatomic.h>
#include <sys/mman.h>

#include "base/util.h"
#include "names.h"
#include "pages.h"

/* Python 3.9 has these, just as they joined the stable ABI in 3.11, but its headers hide them. */
#define SLOT_GET_BUFFER 1
#ifndef PyBUF_SIMPLE
typedef struct buffer_view Py_buffer;
int PyBuffer_FillInfo(Py_buffer *view, PyObject *exporter, void *memory, Py_ssize_t size,
                      int read_only, int flags);
#endif

struct mapping {
    PyObject head;
    struct pages pages;
};

static size_t mapping_count;

static PyObject *mapping_new(PyTypeObject *type, PyObject *args, PyObject *keywords UNUSED)
{
    int fd = -1;
    int is_shared = 0;
    int is_sole = 0;

    if (!PyArg_ParseTuple(args, "ip|p", &fd, &is_shared, &is_sole))
        return NULL;

    struct mapping *mapping = (struct mapping *)PyType_GenericAlloc(type, 0);
    if (mapping == NULL)
        return NULL;
    mapping_count++;

    enum pages_kind unshared = is_sole ? PAGES_SOLE : PAGES_PRIVATE;
    if (pages_map(&mapping->pages, fd, is_shared ? PAGES_SHARED : unshared))
        return &mapping->head;
    PyErr_SetFromErrno(PyExc_OSError);
    Py_DECREF(&mapping->head);
    return NULL;
}

static void mapping_free(struct mapping *mapping)
{
    PyTypeObject *type = Py_TYPE(&mapping->head);

    pages_unmap(&mapping->pages);
    mapping_count--;
    PyObject_Free(mapping);
    Py_DECREF(type);
}

static int mapping_get_buffer(struct mapping *mapping, Py_buffer *view, int flags)
{
    struct pages *pages = &mapping->pages;

    return PyBuffer_FillInfo(view, &mapping->head, pages->memory, (Py_ssize_t)pages->size, 0,
                             flags);
}

static PyObject *mapping_swap(PyObject *self, PyObject *args)
{
    struct mapping *mapping = (struct mapping *)self;
    _Atomic unsigned *words = mapping->pages.memory;
    unsigned index = 0;
    unsigned expected = 0;
    unsigned wanted = 0;

    if (!PyArg_ParseTuple(args, "III", &index, &expected, &wanted))
        return NULL;
    if (index >= mapping->pages.size / sizeof(*words))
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

static PyObject *make_pages_huge(PyObject *self UNUSED, PyObject *args)
{
    int fd = -1;
    Py_ssize_t offset = 0;
    Py_ssize_t size = 0;

    if (!PyArg_ParseTuple(args, "inn", &fd, &offset, &size))
        return NULL;

    PyThreadState *thread = PyEval_SaveThread();
    pages_make_huge(fd, (size_t)offset, (size_t)size);
    PyEval_RestoreThread(thread);
    Py_RETURN_NONE;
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
        {"make_pages_huge", make_pages_huge, METH_VARARGS, NULL},
        {"rebound", names_rebound, METH_VARARGS, NULL},
        {NULL}};
    static PyModuleDef definition = {
        .m_base = PyModuleDef_HEAD_INIT,
        .m_name = "mwpool._executor._native",
        .m_size = -1,
        .m_methods = functions,
    };

    if (!pages_init())
        return PyErr_SetFromErrno(PyExc_OSError);

    PyObject *type = make_type();
    PyObject *module = type != NULL ? PyModule_Create(&definition) : NULL;

    if (module != NULL && PyModule_AddObject(module, "Mapping", type) == 0)
        return module;
    Py_XDECREF(type);
    Py_XDECREF(module);
    return NULL;
}
