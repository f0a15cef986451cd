// What the Go and C files of the library share.
#pragma once
#include <stdlib.h>

#include "gdsembed.h"

// cgo cannot write "const". With these names, the compiler checks each export against the header.
typedef const char text_in;
typedef const gds_buffer buffer_in;
typedef const gds_ids ids_in;
typedef const gds_vectors vectors_in;
typedef const gds_scoring scoring_in;
typedef const gds_tensor tensor_in;

#define PRIVATE __attribute__((visibility("hidden")))

enum { MOST_DIMENSIONS = 3 };

// Returns a dense tensor without data, whose last deleter passes owner to gds_private_release. NULL without memory.
PRIVATE gds_tensor *new_tensor(gds_handle owner, const int64_t *shape, int32_t ndim);
PRIVATE void delete_tensor(gds_tensor *tensor);
PRIVATE void keep_bus_errors(void);
