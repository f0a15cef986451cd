//go:build cgo

package main

import (
	"cmp"
	"sync"

	"github.com/gdsembed/gdsembed/device"
	"github.com/gdsembed/gdsembed/parse"
)

// keptBytes is the most memory of deleted results of pack and pad that a device keeps for reuse.
const keptBytes = 256 << 20

// home is a device that stays open for as long as the process runs, since tensors outlive their engines.
type home struct {
	*device.Device
	pool *device.Pool

	reshaperMu sync.Mutex
	reshaper   *parse.Reshaper // nil until its first use
}

var (
	homesMu sync.Mutex
	homes   = map[string]*home{}
)

// homeOn returns the device that device.Open would.
func homeOn(spec string) (*home, error) {
	spec = cmp.Or(spec, "auto")
	homesMu.Lock()
	defer homesMu.Unlock()
	if homes[spec] == nil {
		dev, err := device.Open(spec)
		if err != nil {
			return nil, err
		}
		homes[spec] = &home{Device: dev, pool: dev.NewPool(keptBytes)}
	}
	return homes[spec], nil
}

func (h *home) reshape(work func(*parse.Reshaper) error) (err error) {
	h.reshaperMu.Lock()
	defer h.reshaperMu.Unlock()
	if h.reshaper == nil {
		if h.reshaper, err = parse.NewReshaper(h.Device); err != nil {
			return err
		}
	}
	return work(h.reshaper)
}

// memory is what a tensor of ours holds.
type memory struct {
	dev    *device.Device
	buffer device.Buffer
}

var (
	deletedMu sync.Mutex
	deleted   = map[*device.Device][]device.Buffer{} // a device has a key while a goroutine frees its buffers
)

// release frees the memory. On a GPU, the consumer's kernels may still be using it, on any of its
// streams. So there it is freed in the background, once the work that has been queued so far is done.
func (m *memory) release() {
	if !m.dev.IsGPU() {
		_ = m.buffer.Free() // a deleter cannot fail
		return
	}
	deletedMu.Lock()
	defer deletedMu.Unlock()
	waiting, freeing := deleted[m.dev]
	deleted[m.dev] = append(waiting, m.buffer)
	if !freeing {
		go freeDeleted(m.dev)
	}
}

func freeDeleted(dev *device.Device) {
	for buffers := takeDeleted(dev); len(buffers) > 0; buffers = takeDeleted(dev) {
		if dev.Wait() != nil {
			continue // the GPU has failed, and its memory goes with the process
		}
		for _, buffer := range buffers {
			_ = buffer.Free()
		}
	}
}

// takeDeleted returns the next buffers to free. If it returns no buffers, the goroutine must end.
func takeDeleted(dev *device.Device) []device.Buffer {
	deletedMu.Lock()
	defer deletedMu.Unlock()
	buffers := deleted[dev]
	deleted[dev] = nil
	if len(buffers) == 0 {
		delete(deleted, dev)
	}
	return buffers
}
