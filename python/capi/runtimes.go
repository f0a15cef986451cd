//go:build cgo

package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"syscall"

	"github.com/gdsembed/gdsembed/gds"
)

// runtimeOptions are the options of gds_open that a runtime fixes. Engines that agree on them share a runtime.
type runtimeOptions struct {
	IO            string  `json:"io"`
	Buffered      bool    `json:"buffered"`
	SkipChecksums bool    `json:"skip_checksums"`
	ArenaBytes    int64   `json:"arena_bytes"`
	PoolBytes     *int64  `json:"pool_bytes"`
	MergeGap      *int64  `json:"merge_gap"`
	Depth         int     `json:"io_depth"`
	Queues        int     `json:"queues"`
	ReadTimeout   seconds `json:"read_timeout"`
	Workers       int     `json:"workers"`
	CPUs          []int   `json:"cpus"`
}

// sharedRuntime stays open for as long as it has users.
type sharedRuntime struct {
	*gds.Runtime
	key   string
	users int // guarded by runtimesMu
}

var (
	runtimesMu sync.Mutex
	runtimes   = map[string]*sharedRuntime{}
)

// runtimeFor returns the runtime for the store at a path. Call its release afterwards.
func runtimeFor(path string, home *home, o runtimeOptions) (*sharedRuntime, error) {
	text, err := json.Marshal(o)
	if err != nil {
		return nil, err
	}
	key := fmt.Sprintf("%v %s", home.Device, text)
	if home.IsGPU() { // the first store's disk decides whether a runtime reads through cuFile
		key += fmt.Sprint(diskOf(path))
	}
	runtimesMu.Lock()
	defer runtimesMu.Unlock()
	if runtimes[key] == nil {
		rt, err := gds.NewRuntime(gds.Options{
			SharedDevice: home.Device, IO: o.IO, Buffered: o.Buffered, SkipChecksums: o.SkipChecksums, ArenaBytes: o.ArenaBytes, PoolBytes: o.PoolBytes,
			MergeGap: o.MergeGap, Depth: o.Depth, Queues: o.Queues, ReadTimeout: o.ReadTimeout.duration(), Workers: o.Workers, CPUs: o.CPUs,
		})
		if err != nil {
			return nil, err
		}
		runtimes[key] = &sharedRuntime{Runtime: rt, key: key}
	}
	runtimes[key].users++
	return runtimes[key], nil
}

// diskOf returns the device number of a path, or of the folder that the path will be made in.
func diskOf(path string) uint64 {
	var stat syscall.Stat_t
	if err := syscall.Stat(path, &stat); errors.Is(err, syscall.ENOENT) && filepath.Dir(path) != path {
		return diskOf(filepath.Dir(path))
	}
	return stat.Dev
}

func (rt *sharedRuntime) release() error {
	runtimesMu.Lock()
	rt.users--
	isLast := rt.users == 0
	if isLast {
		delete(runtimes, rt.key)
	}
	runtimesMu.Unlock()
	if !isLast {
		return nil
	}
	return rt.Close()
}
