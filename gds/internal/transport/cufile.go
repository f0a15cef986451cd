package transport

import (
	"errors"
	"fmt"

	"github.com/gdsembed/gdsembed/cufile"
)

// gpuPage is the unit in which nvidia-fs maps GPU memory.
const gpuPage = 64 << 10

// cuFile holds the driver and the arena, which is registered with the driver as consecutive buffers of
// bufferBytes each.
//
// With nvidia-fs, a registered buffer takes one read at a time, and a read that starts inside a GPU page
// must end in it. So with nvidia-fs each page is a buffer, every read starts a page of its own, and a read
// that is longer than a page is split at the pages' ends. Records still lie whole in the arena, so nothing
// is copied.
type cuFile struct {
	driver      *cufile.Driver
	buffers     []*cufile.Buffer
	bufferBytes int64
	dma         cufile.DMA
	whyNoDMA    error
}

var errCompatibilityMode = errors.New("it runs in compatibility mode, through host memory")

func (t *Transport) openCuFile() error {
	driver, err := cufile.Open(cufile.Options{GPU: t.config.Device.Ordinal()})
	if err != nil {
		return err
	}
	c := &cuFile{driver: driver, bufferBytes: t.config.ArenaBytes, whyNoDMA: errCompatibilityMode}
	t.cuFile, t.MaxRead = c, driver.MaxRequest()
	if c.dma, err = t.sampleDMA(); err != nil {
		return err
	}
	if err := t.allocateForCuFile(); err != nil {
		return err
	}
	if c.dma == cufile.DMANvidiaFS {
		c.bufferBytes, t.Alignment, t.MaxRead = gpuPage, gpuPage, min(t.MaxRead, gpuPage)
	}
	if refusal := c.addBuffers(t, driver.RegisterBuffer); refusal != nil {
		c.dma = cufile.DMANone
		c.whyNoDMA = fmt.Errorf("it copies each read through a buffer of its own, as it refused to register the arena: %w", refusal)
		if err := errors.Join(c.closeBuffers(), c.addBuffers(t, driver.WrapBuffer)); err != nil {
			return err
		}
	}
	t.DMA = c.dma != cufile.DMANone && c.buffers[0].OnGPU()
	return nil
}

// sampleDMA returns the kind of DMA, if any, that cuFile uses for the sample file's storage.
func (t *Transport) sampleDMA() (cufile.DMA, error) {
	if t.config.Sample == nil {
		t.cuFile.whyNoDMA = errors.New("the store has no data file yet to check for DMA")
		return cufile.DMANone, nil
	}
	sample, err := t.OpenFile(t.config.Sample)
	if err != nil {
		return cufile.DMANone, err
	}
	dma := max(sample.registered.DMA(), t.config.AssumeDMA)
	if dma == cufile.DMANone && t.cuFile.driver.DMA() != cufile.DMANone {
		t.cuFile.whyNoDMA = fmt.Errorf("%w, as %v does not support the store's storage", errCompatibilityMode, t.cuFile.driver.DMA())
	}
	if !sample.Direct {
		dma = cufile.DMANone
	}
	return dma, sample.Close()
}

// allocateForCuFile makes an arena that starts on a GPU page, and for nvidia-fs also ends on one.
func (t *Transport) allocateForCuFile() (err error) {
	size := t.config.ArenaBytes
	if t.cuFile.dma == cufile.DMANvidiaFS {
		size = (size + gpuPage - 1) / gpuPage * gpuPage
	}
	allocate := t.config.Device.AllocPinned
	if t.config.Device.IsGPU() {
		allocate = t.config.Device.Alloc
	}
	if t.memory, err = allocate(size + gpuPage); err != nil {
		return err
	}
	t.Arena, err = t.memory.Slice(int64(-t.memory.Ptr()%gpuPage), size)
	return err
}

func (c *cuFile) addBuffers(t *Transport, newBuffer func(ptr uintptr, size int64) (*cufile.Buffer, error)) error {
	for offset := int64(0); offset < t.Arena.Size(); offset += c.bufferBytes {
		buffer, err := newBuffer(t.Arena.Ptr()+uintptr(offset), c.bufferBytes)
		if err != nil {
			return err
		}
		c.buffers = append(c.buffers, buffer)
	}
	return nil
}

// request translates a read, which lies within one buffer.
func (c *cuFile) request(r Read) cufile.Request {
	return cufile.Request{
		File: r.File.registered, FileOffset: r.Offset, Size: int64(r.Size), Tag: uint64(r.Tag),
		Buffer: c.buffers[r.At/c.bufferBytes], BufferOffset: r.At % c.bufferBytes,
	}
}

func (c *cuFile) closeBuffers() (err error) {
	for _, buffer := range c.buffers {
		err = errors.Join(err, buffer.Close())
	}
	c.buffers = nil
	return err
}

func (c *cuFile) close() error {
	if c == nil {
		return nil
	}
	return errors.Join(c.closeBuffers(), c.driver.Close())
}
