package gds

import (
	"flag"
	"log"
	"os"
	"os/exec"
	"runtime"
	"testing"
	"unsafe"

	dt "github.com/gdsembed/gdsembed/internal/devicetest"
	"go.uber.org/goleak"
	"golang.org/x/sys/unix"
)

var (
	refuseUring = flag.Bool("refuse-io-uring", false, "have the kernel refuse io_uring, as Docker's default profile does")
	exitWith    = flag.String("exit-with", "", "be the child of TestExitWithoutClose, and read this store")
)

func TestMain(m *testing.M) {
	if flag.Parse(); *refuseUring {
		if err := forbidUring(); err != nil {
			log.Fatal(err)
		}
	}
	goleak.VerifyTestMain(m)
}

// forbidUring puts this process under a seccomp filter that fails io_uring_setup.
func forbidUring() error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS}, // the call's number
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: unix.SYS_IO_URING_SETUP, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
	}
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return err
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_TSYNC, uintptr(unsafe.Pointer(&program))); errno != 0 {
		return errno
	}
	return nil
}

func TestExitWithoutClose(t *testing.T) {
	eachSetup(t, func(t *testing.T, options Options) {
		if *exitWith != "" {
			e := (&corpus{dir: *exitWith}).open(t, options)
			dt.Check(t, second(e.Read(t.Context(), span(0, 100))))
			startPrefetch(t, e, randomQuery(seeded(1), usual, 4), span(0, 3000)) // leaves reads in flight
			os.Exit(0)
		}
		child := exec.Command(os.Args[0], "-test.run", t.Name(), "-exit-with", newCorpus(t, usual, 3000, 60).dir)
		child.Dir, child.Path = t.TempDir(), "/proc/self/exe"
		child.Env = append(os.Environ(), "TMPDIR="+t.TempDir())
		if out, err := child.CombinedOutput(); err != nil || len(out) > 0 && string(out) != "PASS\n" {
			t.Errorf("%v: %s", err, out)
		}
		if left, _ := os.ReadDir(child.Dir); len(left) > 0 {
			t.Errorf("%v was left in the working directory", left)
		}
	})
}
