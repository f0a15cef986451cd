package cufile

import (
	"cmp"
	"fmt"
	"math"
)

// defaultMaxBatch is libcufile's io_batchsize unless cufile.json changes it.
const defaultMaxBatch = 128

// largeDMAFrom is libcufile 1.18, the first version to use DMA for a request that exceeds a GPU bounce
// buffer. Versions 1.16 and 1.17 accept such a request, but silently copy it through the host.
const largeDMAFrom = 1180

// Options configures [Open].
type Options struct {
	// GPU is the CUDA ordinal of the device in whose primary context calls run.
	GPU int
}

// Properties describes the open driver.
type Properties struct {
	// NvidiaFS is the kernel module's version, such as "2.25", or "" without it.
	NvidiaFS string
	// MaxBatch is the largest capacity of a [Batch].
	MaxBatch int
	// MaxInFlight is how many aligned 4 KiB requests all the batches of the
	// process can have in flight together. Larger requests have lower limits.
	MaxInFlight int
}

// Driver is one user's handle on libcufile, bound to one GPU.
type Driver struct {
	guard   guard // its users are the open files, buffers and batches
	session session
	credits *credits

	version    string
	properties Properties
	dma        map[storage]DMA
	maxRequest int64
}

// Open returns a driver, or an error that wraps [ErrUnavailable]. The first call that succeeds starts
// libcufile, which takes about half a second; later calls share it. libcufile and the GPU's primary
// context stay until the process exits.
//
// Open succeeds even where no file can be registered, as in most containers.
func Open(opts Options) (*Driver, error) {
	d, err := open(opts.GPU)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	return d, nil
}

func open(gpu int) (*Driver, error) {
	if gpu < 0 || gpu > math.MaxInt32 {
		return nil, fmt.Errorf("there is no GPU %d; ordinals count from 0", gpu)
	}
	p, s, err := attach(gpu)
	if err != nil {
		return nil, err
	}
	props, err := s.properties()
	if err != nil {
		return nil, err
	}
	d := &Driver{
		guard:      guard{open: true},
		session:    s,
		credits:    p.credits,
		version:    "unknown",
		dma:        map[storage]DMA{},
		maxRequest: maxRequestOf(p.lib.version(), props),
		properties: Properties{
			MaxBatch:    cmp.Or(int(props.maxBatch), defaultMaxBatch),
			MaxInFlight: p.credits.batchLimit(0),
		},
	}
	settings := readConfig()
	for _, kind := range storageKinds {
		d.dma[kind] = dmaOf(kind, props, s.peerToPeerFlags(kind), settings)
	}
	if v := p.lib.version(); v != 0 {
		d.version = fmt.Sprintf("%d.%d", v/1000, v%1000/10)
	}
	if props.major != 0 || props.minor != 0 {
		d.properties.NvidiaFS = fmt.Sprintf("%d.%d", props.major, props.minor)
	}
	return d, nil
}

func maxRequestOf(version int, props driverProps) int64 {
	if version >= largeDMAFrom {
		return maxBatchRequest
	}
	return min(cmp.Or(int64(props.bounceKiB)<<10, pieceSize), maxBatchRequest)
}

// Version returns libcufile's version, such as "1.15", or "unknown" for 1.7 and older.
func (d *Driver) Version() string { return d.version }

// Properties returns the driver's limits.
func (d *Driver) Properties() Properties { return d.properties }

// MaxRequest returns the most bytes that one request of a [Batch] can move by DMA.
// Before libcufile 1.18 the limit is the size of a GPU bounce buffer.
func (d *Driver) MaxRequest() int64 { return d.maxRequest }

// Close ends this handle and leaves other drivers working. It returns [ErrInUse]
// until the driver's files, buffers and batches are closed. Closing twice is harmless.
func (d *Driver) Close() error {
	return d.guard.close(func() error { return nil })
}

// adopt creates a file, buffer or batch, which keeps d open until it calls d.guard.leave.
func adopt[T any](d *Driver, create func() (*T, error)) (*T, error) {
	if !d.guard.enter() {
		return nil, ErrClosed
	}
	child, err := create()
	if err != nil {
		d.guard.leave()
		return nil, err
	}
	return child, nil
}
