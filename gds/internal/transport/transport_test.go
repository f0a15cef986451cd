//go:build !cuda

package transport

import (
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/gdsembed/gdsembed/cufile"
	"github.com/gdsembed/gdsembed/internal/cufiletest"
	dt "github.com/gdsembed/gdsembed/internal/devicetest"
	"github.com/gdsembed/gdsembed/internal/directio"
)

func openSample(t *testing.T, path string) *os.File {
	file, err := os.Open(path)
	dt.Check(t, err)
	t.Cleanup(func() { file.Close() })
	return file
}

func directSample(t *testing.T) *os.File {
	path := filepath.Join(t.TempDir(), "data")
	dt.Check(t, os.WriteFile(path, make([]byte, 64*directio.Block), 0o600))
	if file, err := directio.Open(path); err != nil || file.Close() != nil {
		t.Skipf("the temporary folder has no direct IO: %v", err)
	}
	return openSample(t, path)
}

func TestAutoTakesCuFileOnlyForRealDMA(t *testing.T) {
	double := cufiletest.Install(t)
	config := Config{Device: dt.Open(t, "cpu"), ArenaBytes: 1 << 20, Depth: 8, Sample: directSample(t), AssumeDMA: cufile.DMANvidiaFS}
	choose := func(faults cufiletest.Faults, reason string) {
		t.Helper()
		double.Set(faults)
		chosen, err := openBest(config, true)
		dt.Check(t, err)
		if (chosen.Name == CuFile) != strings.Contains(chosen.Reason, "no slower") || chosen.DMA != (chosen.Name == CuFile) || !strings.Contains(chosen.Reason, reason) {
			t.Errorf("with %+v, took %s because %s", faults, chosen.Name, chosen.Reason)
		}
		dt.Check(t, chosen.Close())
	}
	choose(cufiletest.Faults{NvidiaFS: true}, "a probe") // which may go either way
	choose(cufiletest.Faults{NvidiaFS: true, FailRead: 3}, "input/output error")
	choose(cufiletest.Faults{}, "nvidia-fs")
	choose(cufiletest.Faults{NvidiaFS: true, RefuseFiles: true}, "udev")
	choose(cufiletest.Faults{NvidiaFS: true, RefuseBuffers: true}, "refused to register")
	choose(cufiletest.Faults{NvidiaFS: true, HostMemory: true}, "compatibility mode")
	config.AssumeDMA, config.Sample = cufile.DMANone, openSample(t, "/proc/self/status")
	choose(cufiletest.Faults{NvidiaFS: true}, "does not support the store's storage")
	t.Setenv("GDSEMBED_LIBCUFILE", filepath.Join(t.TempDir(), "absent.so"))
	choose(cufiletest.Faults{NvidiaFS: true}, "absent.so")
	if counts := double.Counts(); counts.Violations > 0 {
		t.Errorf("%+v", counts)
	}
}

func TestAFilesystemWithoutDirectIOIsReadBuffered(t *testing.T) {
	transport, err := Open(Config{Name: Pread, Device: dt.Open(t, "cpu"), ArenaBytes: directio.Block})
	dt.Check(t, err)
	defer transport.Close()
	file, err := transport.OpenFile(openSample(t, "/proc/self/status"))
	dt.Check(t, err)
	defer file.Close()
	if file.Direct {
		t.Error("procfs was opened for direct reads")
	}
}

func TestClosingARingDoesNotWaitForAStuckRead(t *testing.T) {
	transport, err := Open(Config{Name: Uring, Device: dt.Open(t, "cpu"), ArenaBytes: directio.Block, Depth: 1})
	if err != nil {
		t.Skipf("this machine refuses io_uring: %v", err)
	}
	defer transport.Close()
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	silent, writer, err := os.Pipe()
	dt.Check(t, err)
	defer silent.Close()
	defer writer.Close()
	queue, err := transport.NewQueue(0)
	dt.Check(t, err)
	_, err = queue.Submit([]Read{{File: &File{fds: []int{int(silent.Fd())}}, Size: 1}})
	dt.Check(t, err)
	if done, err := queue.Poll(nil, 1, time.Millisecond); len(done) > 0 || err != nil || queue.Pending() != 1 {
		t.Fatalf("a read of an empty pipe gave %v, %v", done, err)
	}
	queue.Close()
}
