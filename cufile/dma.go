package cufile

import "os"

// DMA is the way by which libcufile can reach GPU memory on this machine. A file
// on an unsupported filesystem, or an unaligned transfer, is still copied.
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

func dmaOf(props driverProps, c config) DMA {
	forced, _ := c.forcesCompatibility()
	peerToPeer, _ := c.enablesPeerToPeer()
	switch {
	case forced:
		return DMANone
	case peerToPeer && props.statusFlags&(1<<nvmePeerToPeerBit) != 0:
		return DMAPeerToPeer // libcufile prefers it when it has both
	case props.major != 0 || props.minor != 0:
		return DMANvidiaFS
	default:
		return DMANone
	}
}
