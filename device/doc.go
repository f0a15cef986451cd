// Package device is where matrices live: host memory, or the memory of one CUDA GPU.
//
// [Open] chooses the device. A [Buffer] is a range of its memory, either allocated here or
// wrapped round the caller's own ([Device.Wrap], [HostBuffer]). A [Stream] runs kernels on a GPU.
//
// CUDA needs the build tag "cuda". Every call runs in the GPU's primary context and leaves the
// calling thread's context as it found it, so the package works beside other GPU libraries in
// the process and from any goroutine.
package device
