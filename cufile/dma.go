package cufile

import (
	"maps"
	"os"
	"slices"
)

// DMA is the way by which libcufile can reach GPU memory on this machine. An
// unaligned transfer is still copied.
type DMA int

// The ways to GPU memory.
const (
	DMANone       DMA = iota // compatibility mode: through host bounce buffers
	DMANvidiaFS              // directly, through the nvidia-fs kernel module
	DMAPeerToPeer            // directly, through the kernel's PCI P2PDMA
)

func (d DMA) String() string {
	switch d {
	case DMANvidiaFS:
		return "nvidia-fs"
	case DMAPeerToPeer:
		return "P2PDMA"
	default:
		return "compatibility mode"
	}
}

// MayDMA reports whether direct transfers are possible here, and why. It reads two
// small files, where [Open] takes half a second. False is certain; after true,
// [Driver.DMA] has the answer.
func MayDMA() (bool, string) {
	c := readConfig()
	if forced, source := c.forcesCompatibility(); forced {
		return false, source + " forces compatibility mode"
	}
	if _, err := os.Stat("/proc/driver/nvidia-fs"); err == nil {
		return true, "the nvidia-fs module is loaded"
	}
	enabled, source := c.enablesPeerToPeer()
	if enabled {
		return true, source + " enables P2PDMA"
	}
	return false, "the nvidia-fs module is not loaded, and " + source + " does not enable P2PDMA"
}

// dmaOf returns how reads from one kind of storage reach the GPU. A loaded nvidia-fs is not enough: the
// driver must also support that kind. flags comes from cuFileDriverGetP2PFlags, and is nil before 1.16.
func dmaOf(kind storage, props driverProps, flags *uint32, c config) DMA {
	nvidiaFS := (props.major != 0 || props.minor != 0) && props.statusFlags&(1<<kind) != 0
	var peerToPeer bool
	if flags != nil {
		peerToPeer = *flags&(flagPeerToPeer|flagChipToChip) != 0
		nvidiaFS = nvidiaFS && *flags&flagNvidiaFS != 0
	} else {
		enabled, _ := c.enablesPeerToPeer()
		peerToPeer = enabled && kind == storageNVMe && props.statusFlags&(1<<oldPeerToPeerBit) != 0
	}
	forced, _ := c.forcesCompatibility()
	switch {
	case forced:
		return DMANone
	case peerToPeer:
		return DMAPeerToPeer // libcufile prefers it when it has both
	case nvidiaFS:
		return DMANvidiaFS
	default:
		return DMANone
	}
}

// DMA reports the best way that the driver has from any storage. [File.DMA] says
// whether a given file can take it.
func (d *Driver) DMA() DMA { return slices.Max(slices.Collect(maps.Values(d.dma))) }

// DMA reports the way that batches take from this file's storage. It is DMANone for
// storage that it cannot identify.
func (f *File) DMA() DMA {
	if !f.guard.enter() {
		return DMANone
	}
	defer f.guard.leave()
	return f.driver.dma[storageOf(f.fd)]
}
