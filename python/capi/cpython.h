// The part of CPython's stable ABI that this library calls. It is declared here so that one library serves
// every version of Python. The symbols are weak, so the library also loads into a program without Python.
#pragma once
#include <sys/types.h>

typedef struct PyObject PyObject;

typedef struct {
	void *buf;
	PyObject *obj;
	ssize_t len, itemsize;
	int readonly, ndim;
	char *format;
	ssize_t *shape, *strides, *suboffsets;
	void *internal;
} Py_buffer;

typedef struct {
	const char *name;
	PyObject *(*function)(PyObject *self, PyObject *const *arguments, ssize_t count);
	int flags;
	const char *doc;
} PyMethodDef;

enum { PyBUF_ND = 0x8, METH_FASTCALL = 0x80 };

#define FROM_PYTHON __attribute__((weak))
FROM_PYTHON PyObject *PyCapsule_New(void *pointer, const char *name, void (*destructor)(PyObject *));
FROM_PYTHON int PyCapsule_IsValid(PyObject *capsule, const char *name);
FROM_PYTHON void *PyCapsule_GetPointer(PyObject *capsule, const char *name);
FROM_PYTHON PyObject *PyErr_NoMemory(void);
FROM_PYTHON int PyErr_CheckSignals(void);
FROM_PYTHON PyObject *PyCFunction_NewEx(PyMethodDef *method, PyObject *self, PyObject *module);
FROM_PYTHON PyObject *PyObject_CallFunction(PyObject *function, const char *format, ...);
FROM_PYTHON PyObject *PyObject_CallNoArgs(PyObject *function);
FROM_PYTHON int PyObject_IsTrue(PyObject *object);
FROM_PYTHON int PyObject_GetBuffer(PyObject *object, Py_buffer *view, int flags);
FROM_PYTHON void PyBuffer_Release(Py_buffer *view);
FROM_PYTHON unsigned long long PyLong_AsUnsignedLongLong(PyObject *number);
FROM_PYTHON char *PyBytes_AsString(PyObject *bytes);
FROM_PYTHON PyObject *PyByteArray_FromStringAndSize(const char *bytes, ssize_t size);
FROM_PYTHON PyObject *PyUnicode_FromStringAndSize(const char *text, ssize_t size);
FROM_PYTHON PyObject *PyTuple_New(ssize_t size);
FROM_PYTHON int PyTuple_SetItem(PyObject *tuple, ssize_t position, PyObject *item);
FROM_PYTHON void Py_DecRef(PyObject *object);
FROM_PYTHON void *PyEval_SaveThread(void);
FROM_PYTHON void PyEval_RestoreThread(void *thread);
FROM_PYTHON extern PyObject _Py_NoneStruct;
#define Py_None (&_Py_NoneStruct)
