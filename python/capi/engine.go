package main

// #include "private.h"
import "C"

import (
	"context"
	"errors"
	"log/slog"
	"sync"

	"github.com/gdsembed/gdsembed/gds"
	"github.com/gdsembed/gdsembed/internal/base"
)

type engine struct {
	*gds.Engine
	log     *warningLog
	pace    pace
	runtime *sharedRuntime
}

func (e *engine) Close() error { return errors.Join(e.Engine.Close(), e.runtime.release()) }

// warningLog is a slog.Handler. It keeps the latest faults that did not stop an engine's commits, until
// a call that writes can report them.
type warningLog struct {
	slog.Handler
	linesMu sync.Mutex
	lines   []string
}

func (*warningLog) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelWarn }

func (l *warningLog) Handle(_ context.Context, record slog.Record) error {
	const kept = 16
	l.linesMu.Lock()
	defer l.linesMu.Unlock()
	for attribute := range record.Attrs {
		if attribute.Key == "warning" {
			l.lines = append(l.lines[max(len(l.lines)+1-kept, 0):], attribute.Value.String())
		}
	}
	return nil
}

func (l *warningLog) take() []string {
	l.linesMu.Lock()
	defer l.linesMu.Unlock()
	lines := l.lines
	l.lines = nil
	return lines
}

//export gds_open
func gds_open(out *C.gds_call, path, options *C.text_in) C.gds_status {
	return start(out, func(c *call) error {
		var o struct {
			runtimeOptions
			Device           string   `json:"device"`
			Model            string   `json:"model"`
			Create           bool     `json:"create"`
			CacheBytes       int64    `json:"cache_bytes"`
			WriteWait        *seconds `json:"write_wait"`
			ManualRefresh    bool     `json:"manual_refresh"`
			ManualRetraining bool     `json:"manual_retraining"`
		}
		if err := parseOptions(options, &o); err != nil {
			return err
		}
		home, err := homeOn(o.Device)
		if err != nil {
			return err
		}
		e := &engine{log: &warningLog{Handler: slog.DiscardHandler}, pace: pace{gpu: home.IsGPU()}}
		if e.runtime, err = runtimeFor(C.GoString(path), home, o.runtimeOptions); err != nil {
			return err
		}
		e.Engine, err = gds.Open(C.GoString(path), gds.Options{
			Runtime: e.runtime.Runtime, OwnCache: true, CacheBytes: o.CacheBytes, Model: o.Model, Create: o.Create, WriteWait: writeWait(o.WriteWait),
			ManualRefresh: o.ManualRefresh, ManualRetraining: o.ManualRetraining, Logger: slog.New(e.log),
		})
		if err != nil {
			return errors.Join(err, e.runtime.release())
		}
		c.handle = register(e)
		return nil
	})
}

// onEngine starts a call on an engine.
func onEngine(out *C.gds_call, handle C.gds_handle, work func(*call, *engine) error) C.gds_status {
	return start(out, func(c *call) error {
		e, err := lookup[*engine](handle, "engine")
		if err != nil {
			return err
		}
		return work(c, e)
	})
}

// onIDs starts a call on some of an engine's documents.
func onIDs(out *C.gds_call, handle C.gds_handle, given *C.ids_in, work func(*call, *engine, base.Keys) error) C.gds_status {
	return onEngine(out, handle, func(c *call, e *engine) error {
		keys, err := keysOf(given)
		if err != nil {
			return err
		}
		return work(c, e, keys)
	})
}

// onKnown is onIDs with the engine's own numbers, for documents that must exist.
func onKnown(out *C.gds_call, handle C.gds_handle, given *C.ids_in, work func(*call, *engine, []int64) error) C.gds_status {
	return onIDs(out, handle, given, func(c *call, e *engine, keys base.Keys) error {
		numbers, err := e.KnownNumbers(keys)
		if err != nil {
			return err
		}
		return work(c, e, numbers)
	})
}

//export gds_info
func gds_info(out *C.gds_call, handle C.gds_handle) C.gds_status {
	return onEngine(out, handle, func(c *call, e *engine) error { return c.setJSON(e.Info()) })
}

//export gds_stats
func gds_stats(out *C.gds_call, handle C.gds_handle) C.gds_status {
	return onEngine(out, handle, func(c *call, e *engine) error { return c.setJSON(e.Stats()) })
}
