// Ending a call that has its result needs nothing from Go, so it does not pay for entering Go.
#include "_cgo_export.h"

void gds_end(gds_call *call) {
	if (call->running)
		gds_private_cancel(call);
	const void *copies[] = {
		call->message, call->warnings, call->json, call->ids.buffer.data, call->lengths.data, call->scores.data, call->flags.data,
	};
	for (size_t i = 0; i < sizeof copies / sizeof *copies; i++)
		free((void *)copies[i]);
	delete_tensor(call->cls);
	delete_tensor(call->bow);
	*call = (gds_call){0};
}
