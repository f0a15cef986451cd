// Stands in for libcuda when the wheel is linked, so that the wheel loads where there is no driver. Each
// of the driver's functions is a jump through a pointer, and cuInit loads the driver and sets them all.
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>

// hatch_build.py writes this from cuda.h. It has a line FUNCTION(name) for each function but the two below.
#define FUNCTIONS "functions.inc"

enum { NO_DEVICE = 100, NOT_FOUND = 500 }; // the driver's own statuses

static int missing(void) { return NOT_FOUND; }

#if defined(__x86_64__)
#define JUMP(pointer) "jmp *" pointer "(%rip)"
#elif defined(__aarch64__)
#define JUMP(pointer) "adrp x16, " pointer "\n ldr x16, [x16, :lo12:" pointer "]\n br x16"
#else
#error "only amd64 and arm64 are supported"
#endif

// All are hidden, so that no other library in the process takes them for the driver's.
#pragma GCC visibility push(hidden)

#define FUNCTION(name) \
	void *pointer_to_##name = missing; \
	__asm__(".pushsection .text\n .balign 8\n .globl " #name "\n .hidden " #name "\n .type " #name ", %function\n" \
	        #name ": " JUMP("pointer_to_" #name) "\n .popsection");
#include FUNCTIONS
#undef FUNCTION

static void *driver;
static char why_not[512];

static void find(void **pointer, const char *name) {
	void *found = dlsym(driver, name);
	if (found)
		*pointer = found;
}

static void load(void) {
	driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
	if (!driver) {
		snprintf(why_not, sizeof why_not, "NVIDIA's driver is not installed: %s", dlerror());
		return;
	}
#define FUNCTION(name) find(&pointer_to_##name, #name);
#include FUNCTIONS
}

int cuInit(unsigned flags) {
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	pthread_once(&once, load);
	int (*real)(unsigned) = driver ? dlsym(driver, "cuInit") : NULL;
	return real ? real(flags) : NO_DEVICE;
}

int cuGetErrorString(int status, const char **text) {
	int (*real)(int, const char **) = driver ? dlsym(driver, "cuGetErrorString") : NULL;
	if (real)
		return real(status, text);
	*text = why_not;
	return 0;
}
