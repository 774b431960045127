/* stable_abi.h: Python's API as 3.9 has it. The compiler reads this before each file of an
 * extension, so that one binary serves every Python, whichever one's headers it was built with. */
#ifndef MW_PYTHON_STABLE_ABI_H
#define MW_PYTHON_STABLE_ABI_H

#define Py_LIMITED_API 0x03090000
#define PY_SSIZE_T_CLEAN
#include <Python.h>

/* The headers of 3.12 and 3.13 take no reference in these, which an older Python would miss. */
#undef Py_RETURN_NONE
#undef Py_RETURN_TRUE
#undef Py_RETURN_FALSE
#undef Py_RETURN_NOTIMPLEMENTED
#define Py_RETURN_NONE return Py_INCREF(Py_None), Py_None
#define Py_RETURN_TRUE return Py_INCREF(Py_True), Py_True
#define Py_RETURN_FALSE return Py_INCREF(Py_False), Py_False
#define Py_RETURN_NOTIMPLEMENTED return Py_INCREF(Py_NotImplemented), Py_NotImplemented

#endif
