package lock

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"syscall"
	"time"

	"github.com/gdsembed/gdsembed/internal/base"
)

// selfPatience is how long a goroutine waits for a lock that it took itself. The wait is not zero, because
// the goroutine may have handed its writer to another goroutine. Tests lower it.
var selfPatience = 5 * time.Second

var errSelf = fmt.Errorf("%w, and the waiting goroutine began that write itself; commit or abort it first", base.ErrLocked)

// holders maps the fileID of each lock that this process holds to the goroutine that took it.
var holders sync.Map

type fileID struct{ device, inode uint64 }

func idOf(info os.FileInfo) fileID {
	stat := info.Sys().(*syscall.Stat_t)
	return fileID{stat.Dev, stat.Ino}
}

// goroutine returns the number of the calling goroutine, which Go reveals only in a stack trace.
func goroutine() (number uint64) {
	var trace [32]byte
	_, _ = fmt.Sscanf(string(trace[:runtime.Stack(trace[:], false)]), "goroutine %d", &number) // the format is fixed
	return number
}

// LimitSelfWait returns a context for waiting on the named locks of the store in dir. If the calling
// goroutine holds one of them, nothing else may ever release it. The context then ends after a few
// seconds, with ErrLocked as its cause.
func LimitSelfWait(ctx context.Context, dir string, names ...string) (context.Context, context.CancelFunc) {
	for _, name := range names {
		if info, err := os.Stat(filepath.Join(dir, name)); err == nil {
			if holder, ok := holders.Load(idOf(info)); ok && holder == goroutine() {
				return context.WithTimeoutCause(ctx, selfPatience, errSelf)
			}
		}
	}
	return ctx, func() {}
}
