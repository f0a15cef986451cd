// DLPack's Python capsules. A capsule's destructor can run while the interpreter shuts down, when a ctypes
// callback no longer can, so it is written in C.
#include <stddef.h>
#include <string.h>

#include "cpython.h"
#include "private.h"

// DLPack's DLManagedTensorVersioned.
typedef struct versioned {
	uint32_t major, minor;
	gds_tensor *context;
	void (*deleter)(struct versioned *);
	uint64_t flags;
	char tensor[offsetof(gds_tensor, context)]; // a DLTensor, which is how a gds_tensor starts
} versioned;

static void delete_versioned(versioned *wrapper) {
	delete_tensor(wrapper->context);
	free(wrapper);
}

// A consumer renames a capsule when it takes over the reference.
static const char plain_name[] = "dltensor", versioned_name[] = "dltensor_versioned";

static void destroy(PyObject *capsule) {
	if (PyCapsule_IsValid(capsule, plain_name))
		delete_tensor(PyCapsule_GetPointer(capsule, plain_name));
	else if (PyCapsule_IsValid(capsule, versioned_name))
		delete_versioned(PyCapsule_GetPointer(capsule, versioned_name));
}

// Returns a capsule with a new reference to a tensor. The caller holds the GIL.
PyObject *gds_private_capsule(const gds_tensor *tensor, int32_t with_version) {
	gds_tensor *shared = gds_share(tensor);
	versioned *wrapper = with_version ? malloc(sizeof *wrapper) : NULL;
	PyObject *capsule;
	if (!shared || (with_version && !wrapper)) {
		capsule = PyErr_NoMemory();
	} else if (with_version) {
		*wrapper = (versioned){.major = 1, .context = shared, .deleter = delete_versioned};
		memcpy(wrapper->tensor, shared, sizeof wrapper->tensor);
		capsule = PyCapsule_New(wrapper, versioned_name, destroy);
	} else {
		capsule = PyCapsule_New(shared, plain_name, destroy);
	}
	if (!capsule) {
		delete_tensor(shared);
		free(wrapper);
	}
	return capsule;
}
