// A mapped file that is cut short raises SIGBUS, which Go's handler turns into an error. The host program
// may replace that handler, as Python's faulthandler does, and the process would then die. So each call
// first puts a handler on top that gives Go the faults of Go's code, and the host program the rest.
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <ucontext.h>

#include "private.h"

// The linker defines where this library's code starts and ends.
PRIVATE extern char __ehdr_start[], _etext[];

static struct sigaction of_go, of_host;

// Go installs its handlers in a constructor, and this file's constructor has no way to run after it. So
// the first call into the library notes Go's handler, and whoever loads the library makes that call at
// once.
static void note_go_handler(void) { sigaction(SIGBUS, NULL, &of_go); }

static char *faulting_code(ucontext_t *context) {
#ifdef __x86_64__
	return (char *)context->uc_mcontext.gregs[REG_RIP];
#else
	return (char *)context->uc_mcontext.pc;
#endif
}

static void dispatch(int signal, siginfo_t *info, void *context) {
	char *code = faulting_code(context);
	if (info->si_code > 0 && code >= __ehdr_start && code < _etext) {
		of_go.sa_sigaction(signal, info, context);
		return;
	}
	// The host's handler gets one turn, since it may pass the signal back to our handler.
	struct sigaction next = of_host;
	of_host = of_go;
	sigaction(SIGBUS, &next, NULL);
	raise(SIGBUS);
}

void keep_bus_errors(void) {
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	pthread_once(&once, note_go_handler);
	struct sigaction current;
	sigaction(SIGBUS, NULL, &current);
	if (current.sa_sigaction == of_go.sa_sigaction || current.sa_sigaction == dispatch)
		return;
	of_host = current;
	struct sigaction ours = of_go;
	ours.sa_sigaction = dispatch;
	sigaction(SIGBUS, &ours, NULL);
}
