//go:build !cuda

package gds

import (
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/gdsembed/gdsembed/cufile"
	"github.com/gdsembed/gdsembed/internal/cufiletest"
	dt "github.com/gdsembed/gdsembed/internal/devicetest"
	"golang.org/x/sys/unix"
)

// provideCuFile puts the double in libcufile's place, and checks afterwards that it never would
// have hung, and that nvidia-fs's rules were kept.
func provideCuFile(tb testing.TB) *cufiletest.Double {
	double := cufiletest.Install(tb)
	tb.Cleanup(func() {
		if counts := double.Counts(); counts.Overdrafts+counts.Violations > 0 {
			tb.Errorf("cuFile would have hung, or nvidia-fs refused a read: %+v", counts)
		}
	})
	return double
}

func TestCuFileFaults(t *testing.T) {
	c, ids := newCorpus(t, usual, 2000, 60), randomIDs(seeded(1), 150, 2000)
	t.Chdir(t.TempDir())
	double := provideCuFile(t)
	before := double.Counts()

	double.Set(cufiletest.Faults{RefuseFiles: true})
	if _, err := Open(c.dir, Options{IO: "cufile"}); !errors.Is(err, cufile.StatusFileNotRegistered) {
		t.Errorf("without udev: %v", err)
	}
	double.Set(cufiletest.Faults{RefuseBuffers: true})
	e, err := Open(c.dir, Options{IO: "cufile"})
	dt.Check(t, err)
	if reason := e.Info().IOReason; !strings.Contains(reason, "refused to register") {
		t.Errorf("a refused registration is reported as %q", reason)
	}
	for faults, want := range map[cufiletest.Faults]error{
		{FailRead: 40}: unix.EIO, {FailPoll: 2}: cufile.StatusInternal, {FailPoll: 2, TryAgain: true}: nil, {ShortRead: 7}: nil,
	} {
		double.Set(faults)
		if err := c.checked(ids)(e.Read(t.Context(), ids)); !errors.Is(err, want) {
			t.Errorf("%+v: %v", faults, err)
		}
		double.Set(cufiletest.Faults{})
		c.mustRead(t, e, ids)
	}
	dt.Check(t, e.Close())
	if now := double.Counts(); now.Files != before.Files || now.Buffers != before.Buffers || now.Batches != before.Batches {
		t.Errorf("%+v became %+v", before, now)
	}
	if _, err := os.Stat("cufile.log"); err == nil {
		t.Error("cufile.log was left in the working directory")
	}
}

// The double's failed submit leaves a read landing, which would spoil the next user of its slot.
func TestAFailedSubmitQuarantinesItsSlot(t *testing.T) {
	c, double := newCorpus(t, usual, 2000, 60), provideCuFile(t)
	for tryAgain, want := range map[bool]error{false: cufile.StatusSubmitFailed, true: nil} {
		e, err := Open(c.dir, Options{IO: "cufile", ArenaBytes: 1 << 20})
		dt.Check(t, err)
		double.Set(cufiletest.Faults{FailSubmit: 1, TryAgain: tryAgain})
		if err := c.checked([]int64{7, 900})(e.Read(t.Context(), []int64{7, 900})); !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
		c.mustRead(t, e, span(0, 2000))
		double.Set(cufiletest.Faults{})
		if err := e.Close(); !errors.Is(err, ErrTimeout) {
			t.Errorf("Close freed memory that a read may land in: %v", err)
		}
	}
}

func TestDMAIsReportedForTheStoresOwnStorage(t *testing.T) {
	c, double := newCorpus(t, usual, 10, 60), provideCuFile(t)
	double.Set(cufiletest.Faults{NvidiaFS: true})
	memoryDisk, err := os.MkdirTemp("/dev/shm", "gdsembed") //nolint:usetesting // t.TempDir cannot choose the filesystem
	if err != nil {
		t.Skipf("there is no tmpfs to stand for storage without DMA: %v", err)
	}
	defer os.RemoveAll(memoryDisk)
	dt.Check(t, c.open(t, Options{}).Snapshot(t.Context(), memoryDisk))
	e, err := Open(memoryDisk, Options{IO: "cufile"})
	if info := closeLater(t, e, err).Info(); info.DMA || !strings.Contains(info.IOReason, "store's storage") {
		t.Errorf("%+v", info)
	}
}

// enforceDMARules has the double refuse what nvidia-fs would.
func enforceDMARules(tb testing.TB) { provideCuFile(tb).Set(cufiletest.Faults{NvidiaFS: true}) }

func TestCuFileIntoHostMemoryUsesNoBatches(t *testing.T) {
	c, double := newCorpus(t, usual, 500, 60), provideCuFile(t)
	double.Set(cufiletest.Faults{HostMemory: true})
	before := double.Counts().Batches
	e, err := Open(c.dir, Options{IO: "cufile"})
	c.mustRead(t, closeLater(t, e, err), randomIDs(seeded(2), 200, 500))
	if now := double.Counts().Batches; now != before {
		t.Errorf("%d batches were set up", now-before)
	}
}

func TestAReadThatNeverEndsKeepsItsMemory(t *testing.T) {
	c, double := newCorpus(t, usual, 100, 60), provideCuFile(t)
	e, err := Open(c.dir, Options{IO: "cufile", ArenaBytes: 1 << 20, ReadTimeout: 300 * time.Millisecond})
	dt.Check(t, err)
	double.Set(cufiletest.Faults{LoseRead: 1})
	_, err = e.Read(t.Context(), []int64{7})
	wantDocumentError(t, err, 7, ErrTimeout)
	c.mustRead(t, e, span(0, 100))
	if err := e.Close(); !errors.Is(err, ErrTimeout) || e.dev.Allocated() < 1<<20 {
		t.Errorf("Close = %v, with %d bytes still allocated", err, e.dev.Allocated())
	}
}
