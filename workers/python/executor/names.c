/* names.c: compare two dictionaries by the identity of their values. Runs in an executor's owner.
 */
#include "names.h"

#include <stdbool.h>

#include "base/util.h"

static bool note_if_rebound(PyObject *changes, PyObject *before, PyObject *name, PyObject *value)
{
    PyObject *old = PyDict_GetItemWithError(before, name);

    if (old == value)
        return true;
    return (old != NULL || !PyErr_Occurred()) && PyDict_SetItem(changes, name, value) == 0;
}

PyObject *names_rebound(PyObject *self UNUSED, PyObject *args)
{
    PyObject *now = NULL;
    PyObject *before = NULL;

    if (!PyArg_ParseTuple(args, "O!O!", &PyDict_Type, &now, &PyDict_Type, &before))
        return NULL;

    PyObject *changes = PyDict_New();
    PyObject *name = NULL;
    PyObject *value = NULL;
    Py_ssize_t position = 0;

    while (changes != NULL && PyDict_Next(now, &position, &name, &value)) {
        /* To look up any other key could run code that changes the dictionary. */
        if (PyUnicode_CheckExact(name) && !note_if_rebound(changes, before, name, value))
            Py_CLEAR(changes);
    }
    return changes;
}
