// Counted references to tensors. A deleter may run on any thread, as the process exits or in a forked
// child, so it is C and calls Go only for the last reference.
#include <stdatomic.h>
#include <unistd.h>

#include "_cgo_export.h"

typedef struct {
	atomic_long references;
	gds_handle owner;
	pid_t process;
	int64_t shape[MOST_DIMENSIONS], strides[MOST_DIMENSIONS];
} shared_part;

void delete_tensor(gds_tensor *tensor) {
	if (!tensor)
		return;
	shared_part *shared = tensor->context;
	free(tensor);
	if (atomic_fetch_sub(&shared->references, 1) > 1)
		return;
	if (shared->process == getpid()) // a forked child has none of Go's threads
		gds_private_release(shared->owner);
	free(shared);
}

gds_tensor *gds_share(const gds_tensor *tensor) {
	gds_tensor *copy = malloc(sizeof *copy);
	if (copy) {
		*copy = *tensor;
		atomic_fetch_add(&((shared_part *)tensor->context)->references, 1);
	}
	return copy;
}

gds_tensor *new_tensor(gds_handle owner, const int64_t *shape, int32_t ndim) {
	shared_part *shared = calloc(1, sizeof *shared);
	if (!shared)
		return NULL;
	shared->owner = owner;
	shared->process = getpid();
	int64_t stride = 1;
	for (int i = ndim - 1; i >= 0; i--) {
		shared->shape[i] = shape[i];
		shared->strides[i] = stride;
		stride *= shape[i] ? shape[i] : 1;
	}
	gds_tensor *tensor = gds_share(&(gds_tensor){
		.ndim = ndim, .type_lanes = 1, .shape = shared->shape, .strides = shared->strides,
		.context = shared, .deleter = delete_tensor,
	});
	if (!tensor)
		free(shared);
	return tensor;
}
