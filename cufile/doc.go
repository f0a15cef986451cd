// Package cufile binds NVIDIA's libcufile (GPUDirect Storage), which moves bytes
// between files and GPU memory.
//
// [Open] returns a [Driver]. Register a [File] and a [Buffer] with it, then call
// [File.ReadAt] for one transfer or use a [Batch] for many. Close them in the
// opposite order. Every method may be called from any goroutine: each call makes
// the GPU's primary context current by itself.
//
// The library is loaded at run time, so building needs a C compiler and no CUDA
// software. Without cgo the package still builds, and Open returns
// [ErrUnavailable].
//
// # Direct or not
//
// Without the nvidia-fs module or P2PDMA, libcufile silently copies through host
// memory, which it calls compatibility mode. [File.DMA] tells which is in force,
// and [MayDMA] gives a hint without opening the driver. Direct transfers also need
// a file opened with O_DIRECT, a registered buffer, and addresses, offsets and
// sizes that are multiples of 4 KiB. With nvidia-fs, a registered buffer takes one
// transfer at a time, and a transfer that starts inside a 64 KiB GPU page must end
// in it.
//
// Transfers are not ordered against CUDA streams. Let a kernel finish before
// reading into memory that it uses.
//
// # Bounce buffers
//
// A copied transfer borrows a buffer from a fixed pool, and libcufile waits for
// ever when that pool is empty. This package counts the buffers across the process,
// and [Batch.Submit] accepts only what fits. It cannot count transfers that other
// libraries in the process make. With libcufile 1.15 or later, Open enlarges the
// pools for small transfers, overriding cufile.json.
//
// # Environment
//
//	GDSEMBED_LIBCUFILE     the library's path; by default libcufile.so.0 is sought
//	                       by the system's loader, then in CUDA_HOME, CUDA_PATH,
//	                       CONDA_PREFIX, /usr/local/cuda and /opt/cuda
//	GDSEMBED_CUFILE_POOLS  "default" leaves the pools as libcufile configures them
//	CUFILE_LOGFILE_PATH    libcufile's log; if it is unset, Open sets it to /dev/null
package cufile
