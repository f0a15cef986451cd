// gds_query as a built-in function of Python. A search leaves the processor's caches cold, and ctypes then
// takes about 0.1 ms to describe the arguments, make the call, copy the results and free them.
#include <pthread.h>
#include <string.h>
#include <unistd.h>

#include "cpython.h"
#include "private.h"

// The function's arguments. Each of the arrays is C-contiguous, or None.
enum {
	CLS, BOW, LENGTHS, ONLY, EXCEPT, CANDIDATES, CANDIDATE_COUNTS,
	ARRAYS,
	ENGINE = ARRAYS, // a handle
	OPTIONS,         // JSON, as bytes
	IS_CANCELLED,    // a function that says whether asyncio has cancelled the call, or None
	ARGUMENTS,
};

static pthread_t main_thread; // the only thread on which Python handles signals
static pid_t loaded_by;

// fail(status, message, errno) is a Python function that raises the exception for a status.
static PyObject *raise_status(PyObject *fail, gds_status status, const char *message, int error_number) {
	return PyObject_CallFunction(fail, "iyi", status, message, error_number);
}

static gds_buffer buffer_of(const Py_buffer *array) { return (gds_buffer){array->buf, array->len}; }

static gds_matrix matrix_of(const Py_buffer *array) {
	return (gds_matrix){buffer_of(array), array->ndim == 2 ? array->shape[1] : 0, array->itemsize == 2};
}

static const gds_ids *ids_of(const Py_buffer *array, gds_ids *ids) {
	*ids = (gds_ids){buffer_of(array), array->itemsize == 1};
	return array->obj ? ids : NULL;
}

// Returns a tuple of the ids, scores, flags and lengths, and the JSON. String ids and JSON are a str,
// and the other parts are bytearrays.
static PyObject *hits_of(const gds_call *call) {
	enum { IDS, JSON = 4, PARTS };
	const gds_buffer parts[PARTS] = {call->ids.buffer, call->scores, call->flags, call->lengths, {call->json, strlen(call->json)}};
	PyObject *hits = PyTuple_New(PARTS);
	for (int i = 0; hits && i < PARTS; i++) {
		int is_text = i == JSON || (i == IDS && call->ids.strings);
		PyObject *part = (is_text ? PyUnicode_FromStringAndSize : PyByteArray_FromStringAndSize)(parts[i].data, parts[i].bytes);
		if (!part || PyTuple_SetItem(hits, i, part) < 0) {
			Py_DecRef(hits);
			hits = NULL;
		}
	}
	return hits;
}

// Runs Python's signal handlers. Returns 1 if the call is cancelled, and -1 if an exception is set.
static int should_stop(PyObject *is_cancelled) {
	if (PyErr_CheckSignals() < 0)
		return -1;
	if (is_cancelled == Py_None)
		return 0;
	PyObject *answer = PyObject_CallNoArgs(is_cancelled);
	int stop = answer ? PyObject_IsTrue(answer) : -1;
	Py_DecRef(answer);
	return stop;
}

static PyObject *run(PyObject *fail, PyObject *const *arguments, const Py_buffer *arrays) {
	gds_handle engine = PyLong_AsUnsignedLongLong(arguments[ENGINE]);
	const char *options = PyBytes_AsString(arguments[OPTIONS]);
	if (!options || engine == (gds_handle)-1)
		return NULL;
	gds_vectors queries = {matrix_of(&arrays[CLS]), matrix_of(&arrays[BOW]), buffer_of(&arrays[LENGTHS])};
	gds_buffer counts = buffer_of(&arrays[CANDIDATE_COUNTS]);
	gds_ids space[3];
	const gds_ids *only = ids_of(&arrays[ONLY], &space[0]), *except = ids_of(&arrays[EXCEPT], &space[1]),
	              *candidates = ids_of(&arrays[CANDIDATES], &space[2]);

	gds_call call = {.wait_ms = POLL_MS};
	int gets_signals = pthread_equal(pthread_self(), main_thread);
	if (arguments[IS_CANCELLED] == Py_None)
		call.wait_ms = gets_signals ? STAY_UNTIL_CTRL_C : STAY;
	gds_status status;
	int stop = 0;
	do {
		void *thread = PyEval_SaveThread();
		int catching = call.wait_ms == STAY_UNTIL_CTRL_C && catch_ctrl_c();
		status = call.running ? gds_wait(&call) : gds_query(&call, engine, &queries, options, only, except, candidates, &counts);
		if (catching)
			release_ctrl_c();
		PyEval_RestoreThread(thread);
		if (status == GDS_CANCELLED && catching) {
			// If Python's handler raises nothing, the query starts again, and this time it is polled.
			gds_end(&call);
			status = GDS_PENDING;
		}
		call.wait_ms = POLL_MS;
	} while (status == GDS_PENDING && !(stop = should_stop(arguments[IS_CANCELLED])));

	if (stop) {
		void *thread = PyEval_SaveThread();
		gds_end(&call);
		PyEval_RestoreThread(thread);
		return stop < 0 ? NULL : raise_status(fail, GDS_CANCELLED, "the call was cancelled", 0);
	}
	PyObject *hits = status == GDS_OK ? hits_of(&call) : raise_status(fail, status, call.message, call.error_number);
	gds_end(&call);
	return hits;
}

static PyObject *query(PyObject *fail, PyObject *const *arguments, ssize_t count) {
	if (getpid() != loaded_by)
		return raise_status(fail, GDS_OTHER, "the process was forked", 0);
	if (count != ARGUMENTS)
		return raise_status(fail, GDS_INVALID, "query got the wrong number of arguments", 0);
	Py_buffer arrays[ARRAYS] = {0};
	int held = 0;
	while (held < ARRAYS && (arguments[held] == Py_None || PyObject_GetBuffer(arguments[held], &arrays[held], PyBUF_ND) == 0))
		held++;
	PyObject *hits = held == ARRAYS ? run(fail, arguments, arrays) : NULL;
	while (held > 0)
		PyBuffer_Release(&arrays[--held]);
	return hits;
}

// Returns the built-in function. The caller holds the GIL.
PyObject *gds_private_query_function(PyObject *fail, pthread_t python_main_thread) {
	static PyMethodDef method = {.name = "query", .function = query, .flags = METH_FASTCALL};
	main_thread = python_main_thread;
	loaded_by = getpid();
	return PyCFunction_NewEx(&method, fail, NULL);
}
