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
	device            cu.Device
	context           cu.CUContext
	description       string
	computeCapability int

	modulesMu sync.Mutex
	modules   map[string]cu.Module // by PTX text

	streamsMu   sync.Mutex
	idleStreams []cu.Stream // for uploads and downloads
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
	g.computeCapability = major*10 + minor
	if g.computeCapability < oldestCapability {
		return nil, fmt.Errorf("%s has compute capability %d.%d, and the kernels need 7.5", name, major, minor)
	}
	g.description = fmt.Sprintf("%s, driver for CUDA %d.%d", name, cu.Version()/1000, cu.Version()%1000/10)
	if g.context, err = g.device.RetainPrimaryCtx(); err != nil {
		return nil, fmt.Errorf("primary context of cuda:%d: %w", ordinal, err)
	}
	return g, nil
}

func (g *cudaDriver) model() string { return g.description }

func (g *cudaDriver) capability() int { return g.computeCapability }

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
		for _, stream := range g.idleStreams {
			err = errors.Join(err, stream.Destroy())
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

func (g *cudaDriver) upload(dst uintptr, src []byte) error {
	return g.copyAlone(func(stream cu.Stream) error {
		return cu.MemcpyHtoDAsync(cu.DevicePtr(dst), unsafe.Pointer(&src[0]), int64(len(src)), stream)
	})
}

func (g *cudaDriver) download(dst []byte, src uintptr) error {
	return g.copyAlone(func(stream cu.Stream) error {
		return cu.MemcpyDtoHAsync(unsafe.Pointer(&dst[0]), cu.DevicePtr(src), int64(len(dst)), stream)
	})
}

func (*cudaDriver) wait() error { return cu.Synchronize() }

// copyAlone runs a copy on a non-blocking stream that has no other work, and waits for it. The
// default and per-thread streams would first wait for whatever PyTorch has queued.
func (g *cudaDriver) copyAlone(start func(cu.Stream) error) error {
	stream, err := g.takeCopyStream()
	if err != nil {
		return err
	}
	err = errors.Join(start(stream), stream.Synchronize())
	g.streamsMu.Lock()
	defer g.streamsMu.Unlock()
	g.idleStreams = append(g.idleStreams, stream)
	return err
}

func (g *cudaDriver) takeCopyStream() (cu.Stream, error) {
	g.streamsMu.Lock()
	defer g.streamsMu.Unlock()
	last := len(g.idleStreams) - 1
	if last < 0 {
		return cu.MakeStream(cu.NonBlocking)
	}
	stream := g.idleStreams[last]
	g.idleStreams = g.idleStreams[:last]
	return stream, nil
}

func (g *cudaDriver) load(ptx, name string) (any, error) {
	g.modulesMu.Lock()
	defer g.modulesMu.Unlock()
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
