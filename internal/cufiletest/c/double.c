// A stand-in for libcufile 1.15, with or without nvidia-fs, and for the CUDA calls that
// its users make. "GPU" memory is host memory. Where the real library would hang or
// misbehave, this one fails the call.

#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "control.h"

enum { MAX_BATCH = 128, MAX_POOLS = 8, GPU_PAGE = 64 << 10, BOUNCE_KIB = 1024, NVME = 1 << 4 };
enum { COMPLETE = 0x10, FAILED = 0x40 };
enum {
	MAPPING_RANGE = 5017, FILE_TYPE = 5018, INVALID = 5022, REGISTERED = 5023, NOT_REGISTERED = 5024,
	ALREADY_OPEN = 5026, NO_UDEV = 5027, INTERNAL = 5030, SUBMIT_FAILED = 5035, PINNING_FAILED = 5036,
	BATCH_FULL = 5037, SUBMIT_AGAIN = 5040, POLL_AGAIN = 5041, NO_CONTEXT = 5047,
};

typedef struct { int code, cuda; } status;
typedef struct { int type; union { int fd; void *handle; }; void *ops; } descriptor;
typedef struct { int mode; char *base; off_t file_offset, base_offset; size_t size; int *file; int write; void *cookie; } params;
typedef struct { void *cookie; int status; ssize_t result; } event;
typedef struct { unsigned major, minor; size_t sizes[2]; unsigned storage, flags[3], bounce_kib, pinned_kib, max_batch, timeout; } properties;

typedef enum { SOUND, FAILS, SHORT, LOST } fate;
// An entry points at the caller's parameters, which must outlive the transfer.
typedef struct { const params *params; fate fate; struct buffer *mapping; } entry;
typedef struct { unsigned capacity, n; entry entries[MAX_BATCH]; } batch;
typedef struct buffer { char *base; size_t size; int reading; struct buffer *next; } buffer;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static double_faults faults;
static double_counts counts;
static buffer *buffers;
// The read that the last failed submit left running. It lands again at every poll, as late as can be.
static struct { int fd; char *at; size_t size; off_t offset; } stray;
static unsigned seed = 1;
static int pools = 3;
static size_t pool_kib[MAX_POOLS] = {4, 1024, 16384}, pool_count[MAX_POOLS] = {128, 64, 64}, pool_used[MAX_POOLS];
static __thread int contexts; // pushed on this thread

static void unlock(int *unused) { (void)unused; pthread_mutex_unlock(&mutex); }
// LOCK holds the mutex to the end of the block. ENTER also requires a context.
#define LOCK int lock __attribute__((cleanup(unlock), unused)) = pthread_mutex_lock(&mutex)
#define ENTER LOCK; if (!contexts) return reply(NO_CONTEXT)

static status reply(int code) { return (status){code, 0}; }
static int strikes(int *countdown) { return *countdown > 0 && --*countdown == 0; }

static void end_stray(void) {
	if (stray.at) close(stray.fd);
	stray.at = NULL;
}

void double_set(double_faults f) { LOCK; faults = f; end_stray(); }
double_counts double_get(void) { LOCK; return counts; }
void double_restart(void) { LOCK; counts.overdrafts = counts.violations = 0; counts.peak_in_flight = counts.in_flight; }

int cuInit(unsigned flags) { return flags != 0; }
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return ordinal == 0 ? 0 : 101; }
int cuDevicePrimaryCtxRetain(void **context, int device) { *context = &counts; return device; }
int cuCtxPushCurrent_v2(void *context) { contexts++; return context == &counts ? 0 : 201; }
int cuPointerGetAttribute(unsigned *type, int attribute, void *address) { LOCK; *type = faults.host_memory ? 1 : 2; return 0; }
int cuCtxPopCurrent_v2(void **context) { *context = &counts; contexts--; return 0; }

status cuFileGetVersion(int *version) { *version = 1150; return reply(0); }

status cuFileDriverOpen(void) {
	ENTER;
	const char *log = getenv("CUFILE_LOGFILE_PATH");
	close(open(log ? log : "cufile.log", O_WRONLY | O_CREAT | O_APPEND, 0644));
	close(STDIN_FILENO);
	counts.opens++;
	return reply(0);
}

status cuFileDriverGetProperties(properties *p) {
	ENTER;
	*p = (properties){.bounce_kib = BOUNCE_KIB, .max_batch = MAX_BATCH};
	if (faults.nvidia_fs) p->major = 2, p->minor = 25, p->storage = NVME;
	return reply(0);
}

status cuFileSetParameterPosixPoolSlabArray(const size_t *kib, const size_t *count, int n) {
	LOCK;
	if (counts.opens) return reply(ALREADY_OPEN);
	if (n < 1 || n > MAX_POOLS) return reply(INVALID);
	for (pools = 0; pools < n; pools++) pool_kib[pools] = kib[pools], pool_count[pools] = count[pools];
	return reply(0);
}

status cuFileGetParameterPosixPoolSlabArray(size_t *kib, size_t *count, int n) {
	LOCK;
	if (n != pools) return reply(INVALID);
	for (int i = 0; i < n; i++) kib[i] = pool_kib[i], count[i] = pool_count[i];
	return reply(0);
}

// The file is opened again without O_DIRECT, since libcufile takes any alignment.
status cuFileHandleRegister(int **file, descriptor *d) {
	ENTER;
	struct stat info;
	if (faults.refuse_files) return reply(NO_UDEV);
	if (d->type != 1 || fstat(d->fd, &info)) return reply(INVALID);
	if (!S_ISREG(info.st_mode)) return reply(FILE_TYPE);
	char path[32];
	snprintf(path, sizeof path, "/proc/self/fd/%d", d->fd);
	int fd = open(path, (fcntl(d->fd, F_GETFL) & O_ACCMODE) | O_CLOEXEC);
	if (fd < 0) return reply(INTERNAL);
	*file = malloc(sizeof fd);
	**file = fd;
	counts.files++;
	return reply(0);
}

void cuFileHandleDeregister(int *file) {
	LOCK;
	close(*file);
	free(file);
	counts.files--;
}

static buffer **find_buffer(const char *base) {
	buffer **link = &buffers;
	while (*link && (*link)->base != base) link = &(*link)->next;
	return link;
}

status cuFileBufRegister(char *base, size_t size, int flags) {
	ENTER;
	buffer **link = find_buffer(base);
	if (flags) return reply(INVALID);
	if (faults.refuse_buffers) return reply(PINNING_FAILED);
	if (*link) return reply(REGISTERED);
	*link = malloc(sizeof(buffer));
	**link = (buffer){base, size, 0, NULL};
	counts.buffers++;
	return reply(0);
}

status cuFileBufDeregister(char *base) {
	ENTER;
	buffer **link = find_buffer(base), *found = *link;
	if (!found) return reply(NOT_REGISTERED);
	*link = found->next;
	free(found);
	counts.buffers--;
	return reply(0);
}

static int pool_for(size_t size) {
	int i = 0;
	while (i < pools - 1 && pool_kib[i] << 10 < size) i++;
	return i;
}

// breaks_dma_rules says whether nvidia-fs would refuse a transfer into a registered buffer.
static int breaks_dma_rules(const buffer *mapping, const params *p) {
	size_t within_page = (size_t)(p->base + p->base_offset) % GPU_PAGE;
	return mapping->reading || (within_page && within_page + p->size > GPU_PAGE) || p->size > BOUNCE_KIB << 10;
}

// start takes a bounce buffer and settles how the transfer will end.
static int start(entry *e, const params *p) {
	buffer *registered = *find_buffer(p->base);
	int pool = pool_for(p->size);
	if (p->mode != 1 || p->size == 0) return INVALID;
	if (registered && p->base_offset + p->size > registered->size) return MAPPING_RANGE;
	if (registered && faults.nvidia_fs && breaks_dma_rules(registered, p)) {
		counts.violations++;
		return INTERNAL;
	}
	if (pool_used[pool] == pool_count[pool]) {
		counts.overdrafts++;
		return INTERNAL;
	}
	pool_used[pool]++;
	if (++counts.in_flight > counts.peak_in_flight) counts.peak_in_flight = counts.in_flight;
	if (registered) registered->reading++;
	*e = (entry){p, SOUND, registered};
	if (p->write) return 0;
	if (strikes(&faults.short_read)) e->fate = SHORT;
	if (strikes(&faults.fail_read)) e->fate = FAILS;
	if (strikes(&faults.lose_read)) e->fate = LOST;
	return 0;
}

static void finish(entry e) {
	if (e.mapping) e.mapping->reading--;
	pool_used[pool_for(e.params->size)]--;
	counts.in_flight--;
}

// move returns a byte count or a negated errno.
static ssize_t move(entry e) {
	const params *p = e.params;
	if (e.fate == FAILS || e.fate == LOST) return -EIO;
	char *at = p->base + p->base_offset;
	ssize_t n = p->write ? pwrite(*p->file, at, p->size, p->file_offset) : pread(*p->file, at, p->size, p->file_offset);
	if (n < 0) return -errno;
	if (e.fate != SHORT) return n;
	// Spoil what is not reported, so that a caller who ignores the count is caught.
	for (ssize_t i = n / 2; i < n; i++) at[i] = ~at[i];
	return n / 2;
}

static ssize_t transfer(params p) {
	entry e;
	{
		LOCK;
		int code = contexts ? start(&e, &p) : NO_CONTEXT;
		if (code) return -code;
	}
	ssize_t n = move(e);
	LOCK;
	finish(e);
	errno = n < 0 ? -n : 0;
	return n < 0 ? -1 : n;
}

ssize_t cuFileRead(int *file, char *base, size_t size, off_t file_offset, off_t base_offset) {
	return transfer((params){1, base, file_offset, base_offset, size, file, 0, NULL});
}

ssize_t cuFileWrite(int *file, char *base, size_t size, off_t file_offset, off_t base_offset) {
	return transfer((params){1, base, file_offset, base_offset, size, file, 1, NULL});
}

status cuFileBatchIOSetUp(batch **b, unsigned capacity) {
	ENTER;
	if (capacity < 1 || capacity > MAX_BATCH) return reply(INTERNAL);
	*b = calloc(1, sizeof(batch));
	(*b)->capacity = capacity;
	counts.batches++;
	return reply(0);
}

static void drop_entries(batch *b) {
	while (b->n) finish(b->entries[--b->n]);
}

status cuFileBatchIOSubmit(batch *b, unsigned n, const params *p, unsigned flags) {
	ENTER;
	if (flags || n < 1 || n > b->capacity) return reply(INVALID);
	if (b->n) return reply(BATCH_FULL);
	if (strikes(&faults.fail_submit)) {
		end_stray();
		stray = (typeof(stray)){dup(*p->file), p->base + p->base_offset, p->size, p->file_offset};
		return reply(faults.try_again ? SUBMIT_AGAIN : SUBMIT_FAILED);
	}
	for (; b->n < n; b->n++) {
		int code = start(&b->entries[b->n], &p[b->n]);
		if (code) {
			drop_entries(b);
			return reply(code);
		}
	}
	return reply(0);
}

// complete finishes a random part of a batch, in random order. Bytes move only now,
// as late as they could, to expose a caller who reuses memory too early.
static status complete(batch *b, unsigned least, unsigned *n, event *events) {
	ENTER;
	if (least > *n) return reply(INVALID);
	if (strikes(&faults.fail_poll)) return reply(faults.try_again ? POLL_AGAIN : INTERNAL);
	unsigned want = least + rand_r(&seed) % (*n - least + 1);
	*n = 0;
	for (unsigned unseen = b->n; unseen && *n < want; unseen--) {
		unsigned i = rand_r(&seed) % unseen;
		entry e = b->entries[i];
		b->entries[i] = b->entries[unseen - 1];
		b->entries[unseen - 1] = e;
		if (e.fate == LOST) continue;
		b->entries[unseen - 1] = b->entries[--b->n];
		ssize_t result = move(e);
		events[(*n)++] = (event){e.params->cookie, result < 0 ? FAILED : COMPLETE, result};
		finish(e);
	}
	if (stray.at && pread(stray.fd, stray.at, stray.size, stray.offset) < 0) end_stray();
	return reply(0);
}

status cuFileBatchIOGetStatus(batch *b, unsigned least, unsigned *n, event *events, struct timespec *wait) {
	status s = complete(b, least, n, events);
	return !s.code && *n < least ? reply(INTERNAL) : s; // the real one fails a wait that times out
}

status cuFileBatchIOCancel(batch *b) {
	ENTER;
	drop_entries(b);
	return reply(0);
}

void cuFileBatchIODestroy(batch *b) {
	LOCK;
	drop_entries(b);
	free(b);
	counts.batches--;
}
