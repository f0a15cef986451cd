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

// Values of wait_ms for Python's queries. STAY runs a brief query to its end on the calling thread, and is
// POLL_MS for any other. With STAY_UNTIL_CTRL_C, a caught SIGINT ends the brief query with GDS_CANCELLED.
enum { POLL_MS = 50, STAY = INT32_MIN, STAY_UNTIL_CTRL_C };

// Only one thread may catch SIGINT. catch_ctrl_c returns 0 if the program does not handle that signal.
PRIVATE int catch_ctrl_c(void);
PRIVATE void release_ctrl_c(void);
PRIVATE void await_ctrl_c(void);
