// Calls into libcufile and the CUDA driver through one table of function pointers.
// Handles cross as integers, and libcufile's structs (see abi.go) as void pointers.

#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>
#include <time.h>

// CUfileError_t.
typedef struct {
	int code;
	int cuda;
} cf_status;

// A status with the call's count or handle. Returning it by value keeps Go from
// allocating a result on the heap.
typedef struct {
	cf_status status;
	int64_t value;
} cf_result;

typedef struct {
	int (*cuInit)(unsigned flags);
	int (*cuDeviceGet)(int *device, int ordinal);
	int (*cuDevicePrimaryCtxRetain)(uintptr_t *context, int device);
	int (*cuCtxPushCurrent_v2)(uintptr_t context);
	int (*cuCtxPopCurrent_v2)(uintptr_t *context);
	int (*cuPointerGetAttribute)(void *value, int attribute, uintptr_t address);

	cf_status (*cuFileDriverOpen)(void);
	cf_status (*cuFileDriverGetProperties)(void *props);
	cf_status (*cuFileHandleRegister)(uintptr_t *file, void *descriptor);
	void (*cuFileHandleDeregister)(uintptr_t file);
	cf_status (*cuFileBufRegister)(uintptr_t base, size_t size, int flags);
	cf_status (*cuFileBufDeregister)(uintptr_t base);
	ssize_t (*cuFileRead)(uintptr_t file, uintptr_t base, size_t size, off_t file_offset, off_t base_offset);
	ssize_t (*cuFileWrite)(uintptr_t file, uintptr_t base, size_t size, off_t file_offset, off_t base_offset);
	cf_status (*cuFileBatchIOSetUp)(uintptr_t *batch, unsigned capacity);
	cf_status (*cuFileBatchIOSubmit)(uintptr_t batch, unsigned n, void *params, unsigned flags);
	cf_status (*cuFileBatchIOGetStatus)(uintptr_t batch, unsigned least, unsigned *n, void *events, struct timespec *wait);
	cf_status (*cuFileBatchIOCancel)(uintptr_t batch);
	void (*cuFileBatchIODestroy)(uintptr_t batch);

	// Null in older libraries.
	cf_status (*cuFileGetVersion)(int *version);
	cf_status (*cuFileDriverGetP2PFlags)(int storage, unsigned *flags);
	cf_status (*cuFileSetParameterPosixPoolSlabArray)(const size_t *kib, const size_t *counts, int n);
	cf_status (*cuFileGetParameterPosixPoolSlabArray)(size_t *kib, size_t *counts, int n);
} cf_api;

typedef struct {
	cf_api api;
	uintptr_t context;
} cf_session;

// The loaders return 0, or -1 with the reason in why.
int cf_load_cufile(cf_api *api, const char *path, char *why, size_t why_size);
int cf_load_cuda(cf_api *api, char *why, size_t why_size);

int cf_version(const cf_api *api);
void cf_set_pools(const cf_api *api, const size_t *kib, const size_t *counts, int n);
int cf_get_pools(const cf_api *api, size_t *kib, size_t *counts, int most);

cf_result cf_start(cf_session *s, int gpu);
cf_result cf_open_driver(const cf_session *s);
cf_result cf_properties(const cf_session *s, void *props);
cf_result cf_p2p_flags(const cf_session *s, int storage);
cf_result cf_register_file(const cf_session *s, void *descriptor);
cf_result cf_deregister_file(const cf_session *s, uintptr_t file);
cf_result cf_on_gpu(const cf_session *s, uintptr_t address);
cf_result cf_register_buffer(const cf_session *s, uintptr_t base, size_t size);
cf_result cf_deregister_buffer(const cf_session *s, uintptr_t base);
cf_result cf_transfer(const cf_session *s, int write, uintptr_t file, uintptr_t base, size_t size, off_t file_offset, off_t base_offset);
cf_result cf_set_up_batch(const cf_session *s, unsigned capacity);
cf_result cf_submit(const cf_session *s, uintptr_t batch, void *params, unsigned n);
cf_result cf_reap(const cf_session *s, uintptr_t batch, void *events, unsigned capacity, int64_t wait_ns);
cf_result cf_cancel(const cf_session *s, uintptr_t batch);
cf_result cf_destroy_batch(const cf_session *s, uintptr_t batch);
