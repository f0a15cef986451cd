package cufile

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"golang.org/x/sys/unix"
)

const (
	envLibrary = "GDSEMBED_LIBCUFILE"
	envPools   = "GDSEMBED_CUFILE_POOLS"
	envLog     = "CUFILE_LOGFILE_PATH"

	soname = "libcufile.so.0"
)

// process is libcufile's one driver. Once open it stays open: other libraries may
// share it, and Go exits without running the C destructors that would trip on it.
type process struct {
	lib      library
	path     string // envLibrary when lib was loaded
	credits  *credits
	sessions map[int]session
}

var (
	processMu sync.Mutex
	running   *process // nil until an attempt succeeds
)

// attach returns the process's driver and its session on a GPU, starting either if need be.
func attach(gpu int) (*process, session, error) {
	processMu.Lock()
	defer processMu.Unlock()
	path := os.Getenv(envLibrary)
	if running == nil {
		p, err := start(path, gpu)
		if err != nil {
			return nil, nil, err
		}
		running = p
	}
	if path != "" && path != running.path {
		return nil, nil, fmt.Errorf("%s is %s, but this process already runs another libcufile", envLibrary, path)
	}
	if running.sessions[gpu] == nil {
		s, err := running.lib.session(gpu)
		if err != nil {
			return nil, nil, err
		}
		running.sessions[gpu] = s
	}
	return running, running.sessions[gpu], nil
}

func start(path string, gpu int) (*process, error) {
	pools := os.Getenv(envPools)
	if pools != "" && pools != "default" {
		return nil, fmt.Errorf("%s is %q; set it to \"default\" or unset it", envPools, pools)
	}
	// Otherwise libcufile drops cufile.log in the working directory.
	if os.Getenv(envLog) == "" {
		if err := os.Setenv(envLog, os.DevNull); err != nil {
			return nil, err
		}
	}
	lib, err := load(libraryPaths(path))
	if err != nil {
		return nil, err
	}
	// CUDA comes first: without it, libcufile 1.17 spins for ever in open.
	s, err := lib.session(gpu)
	if err != nil {
		return nil, err
	}
	if pools == "" {
		lib.setPools(raisedPools)
	}
	if err := keepingStdin(s.openDriver); err != nil && !errors.Is(err, statusDriverAlreadyOpen) {
		return nil, err
	}
	inForce := lib.pools()
	if inForce == nil {
		inForce = readConfig().pools()
	}
	return &process{lib, path, newCredits(inForce), map[int]session{gpu: s}}, nil
}

// libraryPaths lists where to look for libcufile, in order.
func libraryPaths(override string) []string {
	if override != "" {
		return []string{override}
	}
	paths := []string{soname}
	for _, root := range []string{os.Getenv("CUDA_HOME"), os.Getenv("CUDA_PATH"), os.Getenv("CONDA_PREFIX"), "/usr/local/cuda", "/opt/cuda"} {
		if root == "" {
			continue
		}
		for _, dir := range []string{"lib64", "lib", "targets/x86_64-linux/lib", "targets/sbsa-linux/lib"} {
			paths = append(paths, filepath.Join(root, dir, soname))
		}
	}
	return paths
}

// keepingStdin runs open and brings standard input back if open closed it, as
// libcufile does where nvidia-fs is loaded without its device nodes.
func keepingStdin(open func() error) error {
	saved, err := duplicate(0)
	if err != nil {
		return open() // there is no standard input to lose
	}
	defer unix.Close(saved)
	err = open()
	// F_DUPFD takes the lowest free number, so it never replaces an open file.
	if fd, dupErr := unix.FcntlInt(uintptr(saved), unix.F_DUPFD, 0); dupErr == nil && fd != 0 {
		_ = unix.Close(fd)
	}
	return err
}

// duplicate copies a descriptor to a number above the standard streams.
func duplicate(fd uintptr) (int, error) {
	return unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 3)
}
