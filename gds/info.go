package gds

import "github.com/gdsembed/gdsembed/index"

// Info is what an engine serves, and how.
type Info struct {
	Store index.Info `json:"store"`

	Device       string `json:"device"` // "cpu" or "cuda:N"
	Model        string `json:"model"`
	DeviceReason string `json:"device_reason,omitempty"` // why "auto" took the host

	IO       string `json:"io"` // "cufile", "uring" or "pread"
	IOReason string `json:"io_reason"`
	DMA      bool   `json:"dma"`    // reads go straight to the GPU; false in cuFile's compatibility mode
	Direct   bool   `json:"direct"` // every data file is read with O_DIRECT
	Queues   int    `json:"queues"`

	Search SearchInfo `json:"search"`

	Workers   int       `json:"workers"`
	Placement Placement `json:"placement"`
}

// Info describes the engine.
func (e *Engine) Info() Info {
	// After a failure, Info describes the commit that the engine has. The next read reports the cause.
	_ = e.whileOpen(func() error { return e.catchUp(e.life) })
	current := e.snapshots.Peek()
	info := Info{
		Store: current.Info, Search: e.searchInfo(current.Info), Device: e.dev.String(), Model: e.dev.Model(),
		IO: e.runtime.transport.Name, IOReason: e.runtime.transport.Reason, DMA: e.runtime.transport.DMA, Direct: !e.runtime.options.Buffered,
		Queues: e.runtime.transport.Queues, Workers: e.runtime.options.workerCount(e.dev.IsGPU()), Placement: e.runtime.options.placement(e.dev.IsGPU()),
	}
	if why := e.dev.Fallback(); why != nil {
		info.DeviceReason = why.Error()
	}
	for _, f := range current.Files {
		if f.File != nil && !f.Direct {
			info.Direct = false
		}
	}
	return info
}
