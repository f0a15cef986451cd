//go:build !cuda

package cufile_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gdsembed/gdsembed/cufile"
	"github.com/gdsembed/gdsembed/internal/cufiletest"
)

func openDriver(t *testing.T) *cufile.Driver {
	t.Helper()
	d, err := cufile.Open(cufile.Options{})
	must(t, err)
	closeAtEnd(t, d)
	return d
}

func wantError(t *testing.T, what string, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Errorf("%s: error is %v, want %v", what, err, want)
	}
}

func wantUnavailable(t *testing.T, opts cufile.Options, cause string) error {
	t.Helper()
	_, err := cufile.Open(opts)
	if !errors.Is(err, cufile.ErrUnavailable) || !strings.Contains(err.Error(), cause) {
		t.Errorf("Open: error is %v, want ErrUnavailable with %q", err, cause)
	}
	return err
}

func TestDriversShareOneOpen(t *testing.T) {
	r := newRig(t, block, block)
	double := cufiletest.Install(t)
	must(t, openDriver(t).Close())
	r.checkReads(r.newBatch(1), r.reads(1, block))
	if opens := double.Counts().Opens; opens != 1 {
		t.Errorf("the driver was opened %d times", opens)
	}
}

func TestProperties(t *testing.T) {
	double := cufiletest.Install(t)
	d := openDriver(t)
	if want := (cufile.Properties{MaxBatch: 128, MaxInFlight: 1023}); d.Properties() != want || d.Version() != "1.15" || d.DMA() != cufile.DMANone {
		t.Errorf("version %s, %v, %+v", d.Version(), d.DMA(), d.Properties())
	}
	double.Set(cufiletest.Faults{NvidiaFS: true})
	d = openDriver(t)
	if may, why := cufile.MayDMA(); !may || d.DMA() != cufile.DMANvidiaFS || d.Properties().NvidiaFS != "2.25" {
		t.Errorf("with nvidia-fs: MayDMA %v (%s), %v, %+v", may, why, d.DMA(), d.Properties())
	}
}

func TestFailedOpensCanBeRetried(t *testing.T) {
	if !inFreshProcess(t, "GDSEMBED_CUFILE_POOLS=default") {
		return
	}
	double := cufiletest.Install(t)
	for _, c := range [][3]string{
		{"GDSEMBED_LIBCUFILE", "/missing/libcufile.so", "/missing/libcufile.so"},
		{"GDSEMBED_LIBCUFILE", "libc.so.6", "cuFileDriverOpen"},
		{"GDSEMBED_CUFILE_POOLS", "large", "GDSEMBED_CUFILE_POOLS"},
	} {
		t.Run(c[1], func(t *testing.T) {
			t.Setenv(c[0], c[1])
			_ = wantUnavailable(t, cufile.Options{}, c[2])
		})
	}
	_ = wantUnavailable(t, cufile.Options{GPU: -1}, "GPU -1")
	var failure *cufile.Error
	if err := wantUnavailable(t, cufile.Options{GPU: 7}, "GPU 7"); !errors.As(err, &failure) || failure.Code != cufile.StatusCUDA || failure.CUDA != 101 {
		t.Errorf("a missing GPU gave %#v", failure)
	}
	if double.Counts().Opens != 0 {
		t.Error("the driver was opened although CUDA had failed")
	}
	if got := openDriver(t).Properties().MaxInFlight; got != 127 {
		t.Errorf("default pools allow %d reads, want 127", got)
	}
}

func TestAnotherLibraryIsUnavailable(t *testing.T) {
	cufiletest.Install(t)
	openDriver(t)
	t.Setenv("GDSEMBED_LIBCUFILE", "/missing/libcufile.so")
	_ = wantUnavailable(t, cufile.Options{}, "/missing/libcufile.so")
}

func TestTheUsersLogIsKept(t *testing.T) {
	if inFreshProcess(t, "CUFILE_LOGFILE_PATH=mine.log") {
		cufiletest.Install(t)
		openDriver(t)
		_, err := os.Stat("mine.log")
		must(t, err)
	}
}

func TestRefusedRegistration(t *testing.T) {
	r := newRig(t, block, block)
	_, err := r.driver.RegisterBuffer(r.memory.Ptr(), block)
	wantError(t, "registering twice", err, cufile.StatusBufferRegistered)

	folder, err := os.Open(filepath.Dir(r.path))
	must(t, err)
	_, err = r.driver.RegisterFile(folder)
	wantError(t, "a folder", err, cufile.StatusInvalidFileType)

	cufiletest.Install(t).Set(cufiletest.Faults{RefuseFiles: true, RefuseBuffers: true})
	_, err = r.driver.RegisterFile(folder)
	if !errors.Is(err, cufile.StatusFileNotRegistered) || !strings.Contains(err.Error(), "udev") || !strings.Contains(err.Error(), folder.Name()) {
		t.Errorf("a refused file gave %v", err)
	}
	_, err = r.driver.RegisterBuffer(r.memory.Ptr()+1, 1)
	wantError(t, "a refused buffer", err, cufile.StatusPinningFailed)

	must(t, folder.Close())
	if _, err = r.driver.RegisterFile(folder); err == nil {
		t.Error("a closed file was registered")
	}
}

func TestBadArguments(t *testing.T) {
	d := newRig(t, block, block).driver
	for what, err := range map[string]error{
		"nil file":       errorOf(d.RegisterFile(nil)),
		"null buffer":    errorOf(d.RegisterBuffer(0, block)),
		"empty buffer":   errorOf(d.WrapBuffer(block, 0)),
		"endless buffer": errorOf(d.WrapBuffer(^uintptr(0), block)),
		"empty batch":    errorOf(d.NewBatch(0)),
		"large batch":    errorOf(d.NewBatch(129)),
	} {
		wantError(t, what, err, cufile.StatusInvalidValue)
	}
}

func errorOf[T any](_ T, err error) error { return err }

func TestCloseOrder(t *testing.T) {
	r := newRig(t, block, block)
	b, reqs := r.newBatch(1), r.reads(1, block)
	r.submit(b, reqs)
	wantError(t, "closing a busy file", r.file.Close(), cufile.ErrInUse)
	wantError(t, "closing a busy buffer", r.buffer.Close(), cufile.ErrInUse)
	wantError(t, "closing a busy driver", r.driver.Close(), cufile.ErrInUse)

	must(t, b.Close())
	wantError(t, "Submit", errorOf(b.Submit(reqs)), cufile.ErrClosed)
	wantError(t, "Poll", errorOf(b.Poll(make([]cufile.Event, 1), 0)), cufile.ErrClosed)
	wantError(t, "Cancel", b.Cancel(), cufile.ErrClosed)

	must(t, r.buffer.Close())
	wantError(t, "ReadAt into a closed buffer", errorOf(r.file.ReadAt(r.buffer, 0, block, 0)), cufile.ErrClosed)
	must(t, r.file.Close())
	b = r.newBatch(1)
	wantError(t, "Submit of a closed file", errorOf(b.Submit(reqs)), cufile.ErrClosed)

	must(t, b.Close())
	must(t, r.driver.Close())
	wantError(t, "NewBatch", errorOf(r.driver.NewBatch(1)), cufile.ErrClosed)
	wantError(t, "WrapBuffer", errorOf(r.driver.WrapBuffer(block, block)), cufile.ErrClosed)
	wantError(t, "RegisterFile", errorOf(r.driver.RegisterFile(os.Stdout)), cufile.ErrClosed)
	// The rig now closes everything a second time.
}
