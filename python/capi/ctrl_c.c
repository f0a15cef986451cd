// Python's handler for SIGINT only sets a flag, which the main thread cannot look at while it runs a query.
// So for the length of that query, a handler on top of Python's also wakes a goroutine that cancels it.
#include <semaphore.h>
#include <signal.h>

#include "private.h"

static struct sigaction of_host;
static sem_t pressed;

__attribute__((constructor)) static void init_pressed(void) { sem_init(&pressed, 0, 0); }

static void on_ctrl_c(int signal, siginfo_t *info, void *context) {
	if (of_host.sa_flags & SA_SIGINFO)
		of_host.sa_sigaction(signal, info, context);
	else
		of_host.sa_handler(signal);
	sem_post(&pressed);
}

int catch_ctrl_c(void) {
	struct sigaction action;
	sigaction(SIGINT, NULL, &action);
	if (action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN || action.sa_sigaction == on_ctrl_c)
		return 0;
	of_host = action;
	action.sa_sigaction = on_ctrl_c;
	action.sa_flags |= SA_SIGINFO | SA_ONSTACK;
	return sigaction(SIGINT, &action, NULL) == 0;
}

void release_ctrl_c(void) {
	// Another thread may have installed a handler since, and then that handler stays.
	struct sigaction replaced;
	sigaction(SIGINT, &of_host, &replaced);
	if (replaced.sa_sigaction != on_ctrl_c)
		sigaction(SIGINT, &replaced, NULL);
}

void await_ctrl_c(void) {
	while (sem_wait(&pressed) != 0) {
	}
}
