//go:build cgo

#include "shim.h"

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>

enum { STATUS_CUDA = 5011, NS_PER_SECOND = 1000000000, POLL_PAUSE_NS = 20000 };

#define FIND(name) (api->name = dlsym(lib, #name))

// dlerror's text belongs to the thread, so it is copied before Go can switch threads.
static int explain(char *why, size_t why_size) {
	snprintf(why, why_size, "%s", dlerror());
	return -1;
}

int cf_load_cufile(cf_api *api, const char *path, char *why, size_t why_size) {
	void *lib = dlopen(path, RTLD_NOW | RTLD_LOCAL);
	if (!(lib && FIND(cuFileDriverOpen) && FIND(cuFileDriverGetProperties) &&
	      FIND(cuFileHandleRegister) && FIND(cuFileHandleDeregister) &&
	      FIND(cuFileBufRegister) && FIND(cuFileBufDeregister) && FIND(cuFileRead) && FIND(cuFileWrite) &&
	      FIND(cuFileBatchIOSetUp) && FIND(cuFileBatchIOSubmit) && FIND(cuFileBatchIOGetStatus) &&
	      FIND(cuFileBatchIOCancel) && FIND(cuFileBatchIODestroy)))
		return explain(why, why_size);
	FIND(cuFileGetVersion);
	FIND(cuFileDriverGetP2PFlags);
	FIND(cuFileSetParameterPosixPoolSlabArray);
	FIND(cuFileGetParameterPosixPoolSlabArray);
	return 0;
}

int cf_load_cuda(cf_api *api, char *why, size_t why_size) {
	void *lib = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
	if (!(lib && FIND(cuInit) && FIND(cuDeviceGet) && FIND(cuDevicePrimaryCtxRetain) &&
	      FIND(cuCtxPushCurrent_v2) && FIND(cuCtxPopCurrent_v2) && FIND(cuPointerGetAttribute)))
		return explain(why, why_size);
	return 0;
}

int cf_version(const cf_api *api) {
	int version = 0;
	return api->cuFileGetVersion && api->cuFileGetVersion(&version).code == 0 ? version : 0;
}

void cf_set_pools(const cf_api *api, const size_t *kib, const size_t *counts, int n) {
	if (api->cuFileSetParameterPosixPoolSlabArray)
		api->cuFileSetParameterPosixPoolSlabArray(kib, counts, n);
}

// The getter answers only when it is given the exact number of pools.
int cf_get_pools(const cf_api *api, size_t *kib, size_t *counts, int most) {
	for (int n = 1; api->cuFileGetParameterPosixPoolSlabArray && n <= most; n++)
		if (api->cuFileGetParameterPosixPoolSlabArray(kib, counts, n).code == 0)
			return n;
	return 0;
}

cf_result cf_start(cf_session *s, int gpu) {
	int device = 0, cuda = s->api.cuInit(0);
	if (!cuda)
		cuda = s->api.cuDeviceGet(&device, gpu);
	if (!cuda)
		cuda = s->api.cuDevicePrimaryCtxRetain(&s->context, device);
	return (cf_result){{cuda ? STATUS_CUDA : 0, cuda}, 0};
}

// A goroutine stays on its thread for just one cgo call, so each call begins with
// ENTER, which makes the context current, and ends with leave, which restores the
// thread's own.
#define ENTER(s)                                                     \
	do {                                                         \
		int cuda = s->api.cuCtxPushCurrent_v2(s->context);   \
		if (cuda)                                            \
			return (cf_result){{STATUS_CUDA, cuda}, 0};  \
	} while (0)

static cf_result leave(const cf_session *s, cf_status status, int64_t value) {
	uintptr_t popped;
	s->api.cuCtxPopCurrent_v2(&popped);
	return (cf_result){status, value};
}

static const cf_status ok;

cf_result cf_open_driver(const cf_session *s) {
	ENTER(s);
	return leave(s, s->api.cuFileDriverOpen(), 0);
}

cf_result cf_properties(const cf_session *s, void *props) {
	ENTER(s);
	return leave(s, s->api.cuFileDriverGetProperties(props), 0);
}

// The value is 0, for no way at all, if the call fails.
cf_result cf_p2p_flags(const cf_session *s, int storage) {
	ENTER(s);
	unsigned flags = 0;
	cf_status status = s->api.cuFileDriverGetP2PFlags(storage, &flags);
	return leave(s, status, status.code ? 0 : flags);
}

cf_result cf_register_file(const cf_session *s, void *descriptor) {
	ENTER(s);
	uintptr_t file = 0;
	cf_status status = s->api.cuFileHandleRegister(&file, descriptor);
	return leave(s, status, file);
}

cf_result cf_deregister_file(const cf_session *s, uintptr_t file) {
	ENTER(s);
	s->api.cuFileHandleDeregister(file);
	return leave(s, ok, 0);
}

cf_result cf_on_gpu(const cf_session *s, uintptr_t address) {
	enum { ATTRIBUTE_MEMORY_TYPE = 2, MEMORY_TYPE_DEVICE = 2 };
	ENTER(s);
	unsigned type = 0; // stays so for memory that CUDA does not know
	s->api.cuPointerGetAttribute(&type, ATTRIBUTE_MEMORY_TYPE, address);
	return leave(s, ok, type == MEMORY_TYPE_DEVICE);
}

cf_result cf_register_buffer(const cf_session *s, uintptr_t base, size_t size) {
	ENTER(s);
	return leave(s, s->api.cuFileBufRegister(base, size, 0), 0);
}

cf_result cf_deregister_buffer(const cf_session *s, uintptr_t base) {
	ENTER(s);
	return leave(s, s->api.cuFileBufDeregister(base), 0);
}

// The value is a byte count, a negated status or a negated errno.
cf_result cf_transfer(const cf_session *s, int write, uintptr_t file, uintptr_t base, size_t size, off_t file_offset, off_t base_offset) {
	ENTER(s);
	errno = 0;
	ssize_t n = (write ? s->api.cuFileWrite : s->api.cuFileRead)(file, base, size, file_offset, base_offset);
	return leave(s, ok, n != -1 ? n : errno ? -errno : -EIO);
}

cf_result cf_set_up_batch(const cf_session *s, unsigned capacity) {
	ENTER(s);
	uintptr_t batch = 0;
	cf_status status = s->api.cuFileBatchIOSetUp(&batch, capacity);
	return leave(s, status, batch);
}

cf_result cf_submit(const cf_session *s, uintptr_t batch, void *params, unsigned n) {
	ENTER(s);
	return leave(s, s->api.cuFileBatchIOSubmit(batch, n, params, 0), 0);
}

static int64_t now_ns(void) {
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return (int64_t)now.tv_sec * NS_PER_SECOND + now.tv_nsec;
}

// libcufile is never asked to wait: in 1.15 a wait that times out fails the call,
// and the next call on that batch aborts the process. So the waiting is done here.
cf_result cf_reap(const cf_session *s, uintptr_t batch, void *events, unsigned capacity, int64_t wait_ns) {
	ENTER(s);
	// A signal, such as a profiler's, can interrupt even a poll, and libcufile has
	// no status that tells an interruption from a failure.
	sigset_t held, before;
	sigfillset(&held);
	sigdelset(&held, SIGSEGV);
	pthread_sigmask(SIG_BLOCK, &held, &before);
	int64_t deadline = now_ns() + wait_ns;
	cf_status status;
	unsigned n;
	do {
		n = capacity;
		status = s->api.cuFileBatchIOGetStatus(batch, 0, &n, events, &(struct timespec){0});
	} while (!status.code && !n && now_ns() < deadline && !nanosleep(&(struct timespec){0, POLL_PAUSE_NS}, NULL));
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	return leave(s, status, n);
}

cf_result cf_cancel(const cf_session *s, uintptr_t batch) {
	ENTER(s);
	return leave(s, s->api.cuFileBatchIOCancel(batch), 0);
}

cf_result cf_destroy_batch(const cf_session *s, uintptr_t batch) {
	ENTER(s);
	s->api.cuFileBatchIODestroy(batch);
	return leave(s, ok, 0);
}
