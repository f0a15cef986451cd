//go:build !cuda

package transport

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gdsembed/gdsembed/internal/cufiletest"
	dt "github.com/gdsembed/gdsembed/internal/devicetest"
)

func TestAutoTakesCuFileOnlyForRealDMA(t *testing.T) {
	sample := filepath.Join(t.TempDir(), "data")
	dt.Check(t, os.WriteFile(sample, make([]byte, Block), 0o600))
	if file, err := OpenDirect(sample); err != nil || file.Close() != nil {
		t.Skipf("the temporary folder has no direct IO: %v", err)
	}
	double := cufiletest.Install(t)
	config := Config{Device: dt.Open(t, "cpu"), ArenaBytes: 1 << 20, Depth: 8, Sample: sample}
	choose := func(faults cufiletest.Faults, cuFile bool, reason string) {
		t.Helper()
		double.Set(faults)
		chosen, err := openBest(config, true)
		dt.Check(t, err)
		if (chosen.Name == CuFile) != cuFile || !strings.Contains(chosen.Reason, reason) {
			t.Errorf("with %+v, took %s because %s", faults, chosen.Name, chosen.Reason)
		}
		dt.Check(t, chosen.Close())
	}
	choose(cufiletest.Faults{NvidiaFS: true}, true, "DMA")
	choose(cufiletest.Faults{}, false, "nvidia-fs")
	choose(cufiletest.Faults{NvidiaFS: true, RefuseFiles: true}, false, "udev")
	t.Setenv("GDSEMBED_LIBCUFILE", filepath.Join(t.TempDir(), "absent.so"))
	choose(cufiletest.Faults{NvidiaFS: true}, false, "absent.so")
}

func TestAFilesystemWithoutDirectIOIsReadBuffered(t *testing.T) {
	transport, err := Open(Config{Name: Pread, Device: dt.Open(t, "cpu"), ArenaBytes: Block})
	dt.Check(t, err)
	defer transport.Close()
	file, err := transport.OpenFile("/proc/self/status")
	dt.Check(t, err)
	defer file.Close()
	if file.Direct {
		t.Error("procfs was opened for direct reads")
	}
}
