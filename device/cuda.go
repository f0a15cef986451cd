//go:build cuda

package device

import (
	"errors"
	"fmt"
	"runtime"
	"sync"
	"unsafe"

	"gorgonia.org/cu"
)

// oldestCapability is what the embedded PTX is generated for, as major × 10 + minor.
const oldestCapability = 75

type cudaDriver struct {
	device      cu.Device
	context     cu.CUContext
	description string

	mu      sync.Mutex
	modules map[string]cu.Module // by PTX text
}

func openCUDA(ordinal int) (driver, error) {
	if err := initCUDA(); err != nil {
		return nil, fmt.Errorf("CUDA does not start: %w", err)
	}
	count, err := cu.NumDevices()
	if err != nil {
		return nil, err
	}
	if ordinal >= count {
		return nil, fmt.Errorf("cuda:%d asked for, but this machine has %d", ordinal, count)
	}
	g := &cudaDriver{device: cu.Device(ordinal), modules: map[string]cu.Module{}}
	name, nameErr := g.device.Name()
	major, majorErr := g.device.Attribute(cu.ComputeCapabilityMajor)
	minor, minorErr := g.device.Attribute(cu.ComputeCapabilityMinor)
	if err := errors.Join(nameErr, majorErr, minorErr); err != nil {
		return nil, err
	}
	if major*10+minor < oldestCapability {
		return nil, fmt.Errorf("%s has compute capability %d.%d, and the kernels need 7.5", name, major, minor)
	}
	g.description = fmt.Sprintf("%s, driver for CUDA %d.%d", name, cu.Version()/1000, cu.Version()%1000/10)
	if g.context, err = g.device.RetainPrimaryCtx(); err != nil {
		return nil, fmt.Errorf("primary context of cuda:%d: %w", ordinal, err)
	}
	return g, nil
}

func (g *cudaDriver) model() string { return g.description }

func (g *cudaDriver) enter() error {
	runtime.LockOSThread()
	err := cu.PushCurrentCtx(g.context)
	if err != nil {
		runtime.UnlockOSThread()
	}
	return err
}

func (*cudaDriver) leave() {
	_, _ = cu.PopCurrentCtx() // fails only with nothing pushed
	runtime.UnlockOSThread()
}

func (g *cudaDriver) close() error {
	err := g.enter()
	if err == nil {
		for _, module := range g.modules {
			err = errors.Join(err, module.Unload())
		}
		g.leave()
	}
	return errors.Join(err, g.device.ReleasePrimaryCtx())
}

func (*cudaDriver) alloc(size int64) (uintptr, error) {
	ptr, err := cu.MemAlloc(size)
	if errors.Is(err, cu.OutOfMemory) {
		return 0, ErrOutOfMemory
	}
	return uintptr(ptr), err
}

func (*cudaDriver) free(ptr uintptr) error { return cu.MemFree(cu.DevicePtr(ptr)) }

func (*cudaDriver) download(dst []byte, src uintptr) error {
	return cu.MemcpyDtoH(unsafe.Pointer(&dst[0]), cu.DevicePtr(src), int64(len(dst)))
}

func (g *cudaDriver) load(ptx, name string) (any, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	module, loaded := g.modules[ptx]
	if !loaded {
		var err error
		if module, err = cu.LoadData(ptx); err != nil {
			return nil, err
		}
		g.modules[ptx] = module
	}
	return module.Function(name)
}

func (*cudaDriver) newStream() (driverStream, error) {
	stream, err := cu.MakeStream(cu.NonBlocking)
	return &cudaStream{stream: stream}, err
}

type cudaStream struct {
	stream cu.Stream
	params []unsafe.Pointer
}

func (s *cudaStream) launch(function any, blocks, threads int, args []uint64) error {
	s.params = s.params[:0]
	for i := range args {
		s.params = append(s.params, unsafe.Pointer(&args[i]))
	}
	return function.(cu.Function).Launch(blocks, 1, 1, threads, 1, 1, 0, s.stream, s.params)
}

func (s *cudaStream) copy(dst, src uintptr, size int64) error {
	return cu.MemcpyAsync(cu.DevicePtr(dst), cu.DevicePtr(src), size, s.stream)
}

func (s *cudaStream) wait() error { return s.stream.Synchronize() }

func (s *cudaStream) close() error { return errors.Join(s.wait(), s.stream.Destroy()) }
