// What a test tells the double, and what it learns from it.

typedef struct {
	int refuse_files, refuse_buffers, nvidia_fs, host_memory, try_again;
	// Countdowns: the fault strikes when one reaches zero.
	int fail_submit, fail_poll, fail_read, short_read, lose_read;
} double_faults;

typedef struct {
	int opens, files, buffers, batches, overdrafts, violations, in_flight, peak_in_flight;
} double_counts;
