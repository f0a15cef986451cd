package device_test

import (
	"errors"
	"math/rand/v2"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/gdsembed/gdsembed/device"
	dt "github.com/gdsembed/gdsembed/internal/devicetest"
	"golang.org/x/sys/unix"
)

func TestOpenNamesWhatItRefuses(t *testing.T) {
	for _, spec := range []string{"gpu", "cuda:", "cuda:-1", "cuda:x", "7"} {
		if _, err := device.Open(spec); !errors.Is(err, device.ErrInvalid) || !strings.Contains(err.Error(), spec) {
			t.Errorf("Open(%q) = %v", spec, err)
		}
	}
	if _, err := device.Open("cuda:999"); !errors.Is(err, device.ErrNoGPU) {
		t.Errorf("Open(cuda:999) = %v", err)
	}
}

func TestAutoSaysWhyItTookTheHost(t *testing.T) {
	dev := dt.Open(t, "auto")
	if dev.String() != dt.Last() || dev.IsGPU() == errors.Is(dev.Fallback(), device.ErrNoGPU) {
		t.Errorf("auto took %v because %v", dev, dev.Fallback())
	}
}

func TestSlicesShareTheirBuffer(t *testing.T) {
	dt.Each(t, func(t *testing.T, dev *device.Device) {
		for _, alloc := range []func(int64) (device.Buffer, error){dev.Alloc, dev.AllocPinned, dev.NewPool(0).Alloc} {
			want := dt.RandomBytes(rand.New(rand.NewPCG(1, 1)), 5000)
			whole, err := alloc(5000)
			dt.Check(t, err)
			dt.Check(t, whole.Upload(want))
			part, err := whole.Slice(101, 3)
			dt.Check(t, err)
			dt.Check(t, part.Upload([]byte("abc")))
			copy(want[101:], "abc")
			dt.Equal(t, "whole", whole, want)

			if _, err := whole.Slice(4999, 2); err == nil {
				t.Error("a slice past the end was allowed")
			}
			if part.Upload(make([]byte, 4)) == nil || part.Download(make([]byte, 4)) == nil {
				t.Error("a transfer past the end was allowed")
			}
			dt.Check(t, errors.Join(whole.Free(), whole.Free()))
			if err := part.Download(make([]byte, 1)); !errors.Is(err, device.ErrClosed) || part.Bytes() != nil {
				t.Errorf("use after Free: %v", err)
			}
		}
	})
}

func TestHugeAllocationIsAnError(t *testing.T) {
	dt.Each(t, func(t *testing.T, dev *device.Device) {
		if _, err := dev.Alloc(1 << 50); !errors.Is(err, device.ErrOutOfMemory) {
			t.Errorf("Alloc = %v", err)
		}
		if _, err := dev.Alloc(-1); err == nil {
			t.Error("a negative size was allowed")
		}
	})
}

func TestCloseFreesWhatIsLeft(t *testing.T) {
	dt.Each(t, func(t *testing.T, dev *device.Device) {
		b, err := dev.AllocPinned(4096)
		dt.Check(t, err)
		dt.Check(t, errors.Join(dev.Close(), dev.Close()))
		_, allocErr := dev.Alloc(1)
		for _, err := range []error{allocErr, b.Upload([]byte{1}), dev.Check(b)} {
			if !errors.Is(err, device.ErrClosed) {
				t.Errorf("use after Close: %v", err)
			}
		}
		dt.Check(t, b.Free())
	})
}

func TestPoolKeepsNoMoreThanItsLimit(t *testing.T) {
	dt.Each(t, func(t *testing.T, dev *device.Device) {
		pool := dev.NewPool(2 << 20)
		var held []device.Buffer
		for range 4 {
			b, err := pool.Alloc(1 << 20)
			dt.Check(t, err)
			held = append(held, b)
		}
		for _, b := range held {
			dt.Check(t, b.Free())
		}
		if pool.Idle() != 2<<20 || dev.Allocated() != 2<<20 {
			t.Errorf("%d idle of %d allocated, want 2 MiB", pool.Idle(), dev.Allocated())
		}
		again, err := pool.Alloc(1<<20 - 10)
		dt.Check(t, err)
		if again.Ptr() != held[3].Ptr() || dev.Check(held[3]) == nil {
			t.Error("the last buffer was not reused under a new lease")
		}
		dt.Check(t, dev.Close())
	})
}

func TestCallersOwnMemory(t *testing.T) {
	dt.Each(t, func(t *testing.T, dev *device.Device) {
		if err := dev.Check(device.HostBuffer(make([]byte, 8))); (err != nil) != dev.IsGPU() {
			t.Errorf("Check of host memory = %v", err)
		}
		own := dt.Upload(t, dev, []byte("0123456789"))
		wrapped, err := dev.Wrap(own.Ptr()+2, 4)
		if !dev.IsGPU() {
			if err == nil {
				t.Error("the host wrapped a raw pointer")
			}
			return
		}
		dt.Check(t, err)
		dt.Equal(t, "wrapped", wrapped, []byte("2345"))
		dt.Check(t, wrapped.Free())
		dt.Equal(t, "still the caller's", own, []byte("0123456789"))
		for ptr, size := range map[uintptr]int64{0x1000: 8, own.Ptr(): 1 << 40} {
			if _, err := dev.Wrap(ptr, size); err == nil {
				t.Errorf("wrapped %d bytes at %#x", size, ptr)
			}
		}
	})
}

// The child takes small buffers until its memory limit refuses one, which must not be the Go heap's turn.
func TestRunningOutOfHostMemoryIsAnError(t *testing.T) {
	const variable = "GDSEMBED_TEST_EXHAUST"
	if os.Getenv(variable) == "" {
		child := exec.Command("/proc/self/exe", "-test.run", t.Name())
		child.Env = append(os.Environ(), variable+"=1")
		if out, err := child.CombinedOutput(); err != nil {
			t.Errorf("%v: %s", err, out)
		}
		return
	}
	statm, err := os.ReadFile("/proc/self/statm")
	dt.Check(t, err)
	pages, err := strconv.ParseUint(strings.Fields(string(statm))[0], 10, 64)
	limit := pages*uint64(os.Getpagesize()) + 1<<30
	dt.Check(t, errors.Join(err, unix.Setrlimit(unix.RLIMIT_AS, &unix.Rlimit{Cur: limit, Max: limit})))
	dev, err := device.Open("cpu")
	for err == nil {
		_, err = dev.Alloc(8 << 10)
	}
	if !errors.Is(err, device.ErrOutOfMemory) || dev.Allocated() < 256<<20 {
		t.Errorf("%v after %d bytes", err, dev.Allocated())
	}
}
