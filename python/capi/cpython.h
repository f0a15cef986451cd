// The part of CPython's stable ABI that this library calls. It is declared here so that one library serves
// every version of Python. The symbols are weak, so the library also loads into a program without Python.
#pragma once

typedef struct PyObject PyObject;

#define FROM_PYTHON __attribute__((weak))
FROM_PYTHON PyObject *PyCapsule_New(void *pointer, const char *name, void (*destructor)(PyObject *));
FROM_PYTHON int PyCapsule_IsValid(PyObject *capsule, const char *name);
FROM_PYTHON void *PyCapsule_GetPointer(PyObject *capsule, const char *name);
FROM_PYTHON PyObject *PyErr_NoMemory(void);
