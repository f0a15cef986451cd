// Package cli has what the commands share.
package cli

import (
	"context"
	"fmt"
	"math"
	"os"
	"os/signal"
	"syscall"

	"github.com/dustin/go-humanize"
	"github.com/gdsembed/gdsembed/gds"
	"github.com/spf13/pflag"
)

// Version is the release's number, which also heads CHANGELOG.md. The Makefile and pyproject.toml read it here.
const Version = "0.3.0"

// UntilSignal returns a context that is cancelled by SIGINT or SIGTERM. A second signal kills the process.
func UntilSignal() context.Context {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	return ctx
}

// EngineFlags declares the engine's options, apart from --device, --io and --model.
func EngineFlags(f *pflag.FlagSet, o *gds.Options) {
	o.ArenaBytes, o.MergeGap = 64<<20, new(int64(12<<10))
	f.BoolVar(&o.Buffered, "buffered", false, "read through the page cache")
	f.Var((*Size)(&o.CacheBytes), "cache", "how much of the store to keep in the device's memory, such as 2GiB")
	f.Var((*Size)(&o.ArenaBytes), "arena", "the size of the buffer that reads from disk land in")
	f.Var((*Size)(o.MergeGap), "gap", "read two records together if the gap between them is at most this size")
	f.IntVar(&o.Depth, "io-depth", 0, "the most reads in flight (default: 1024, or 4096 if buffered)")
	f.IntVar(&o.Queues, "queues", 0, "threads that submit reads (default: depends on the transport)")
	f.IntVar(&o.Workers, "workers", 0, "workers that verify, split and score (default: depends on the device)")
	f.IntSliceVar(&o.CPUs, "cpus", nil, "pin the workers to these CPUs")
}

// Size is a flag for a number of bytes.
type Size int64

// Type returns the word that the help shows for the flag's value.
func (s *Size) Type() string { return "size" }

func (s *Size) String() string {
	if *s == 0 {
		return "0"
	}
	return humanize.IBytes(uint64(*s))
}

// Set parses a size such as 512MiB.
func (s *Size) Set(text string) error {
	n, err := humanize.ParseBytes(text)
	if err != nil || n > math.MaxInt64 {
		return fmt.Errorf("%q is not a size such as 512MiB", text)
	}
	*s = Size(n)
	return nil
}
