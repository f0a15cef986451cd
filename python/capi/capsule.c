// DLPack's Python capsule. Its destructor can run while the interpreter shuts down, when a ctypes callback
// no longer can. The symbols are weak, so the library also loads into a program without Python.
#include "private.h"

#define FROM_PYTHON __attribute__((weak))
FROM_PYTHON void *PyCapsule_New(void *pointer, const char *name, void (*destructor)(void *));
FROM_PYTHON int PyCapsule_IsValid(void *capsule, const char *name);
FROM_PYTHON void *PyCapsule_GetPointer(void *capsule, const char *name);
FROM_PYTHON void *PyErr_NoMemory(void);

// A consumer renames the capsule when it takes over the reference.
static const char unused[] = "dltensor";

static void destroy(void *capsule) {
	if (PyCapsule_IsValid(capsule, unused))
		delete_tensor(PyCapsule_GetPointer(capsule, unused));
}

// Returns a capsule with a new reference to a tensor. The caller holds the GIL.
void *gds_private_capsule(const gds_tensor *tensor) {
	gds_tensor *shared = gds_share(tensor);
	if (!shared)
		return PyErr_NoMemory();
	void *capsule = PyCapsule_New(shared, unused, destroy);
	if (!capsule)
		delete_tensor(shared);
	return capsule;
}
