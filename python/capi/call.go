package main

// #include "private.h"
import "C"

import (
	"context"
	"fmt"
	"runtime/debug"
	"sync/atomic"
	"time"
)

// call is one function's work. The work may outlast the function, so it fills in the result and never
// touches the caller's gds_call.
type call struct {
	ctx context.Context
	// Only a call that runs in the background has these two.
	cancel context.CancelFunc
	ended  chan struct{}

	done, total atomic.Int64
	result
	err error
}

func (c *call) progress(done, total int64) {
	c.done.Store(done)
	c.total.Store(total)
}

func (c *call) run(work func(*call) error) {
	defer func() {
		if cause := recover(); cause != nil { // it would end the host program
			c.err = fmt.Errorf("a bug in gdsembed: %v\n%s", cause, debug.Stack())
		}
	}()
	c.err = work(c)
}

// start runs work for as long as the caller will wait.
func start(out *C.gds_call, work func(*call) error) C.gds_status {
	return startWithin(context.Background(), out, work)
}

func startWithin(ctx context.Context, out *C.gds_call, work func(*call) error) C.gds_status {
	if out == nil || out.running != 0 {
		return C.GDS_INVALID
	}
	C.keep_bus_errors()
	c := &call{ctx: ctx}
	if out.wait_ms < 0 {
		c.run(work)
		return c.deliver(out, c.err)
	}
	c.ended = make(chan struct{})
	c.ctx, c.cancel = context.WithCancel(ctx)
	out.running = register(c)
	go func() {
		defer close(c.ended)
		defer c.cancel()
		c.run(work)
	}()
	return gds_wait(out)
}

//export gds_wait
func gds_wait(out *C.gds_call) C.gds_status {
	c, err := lookup[*call](out.running, "call")
	if err != nil {
		return C.GDS_INVALID
	}
	var patience <-chan time.Time
	if out.wait_ms >= 0 {
		timer := time.NewTimer(time.Duration(out.wait_ms) * time.Millisecond)
		defer timer.Stop()
		patience = timer.C
	}
	select {
	case <-patience:
		out.done, out.total = C.int64_t(c.done.Load()), C.int64_t(c.total.Load())
		return C.GDS_PENDING
	case <-c.ended:
		objects.Delete(out.running)
		out.running = 0
		return c.deliver(out, c.err)
	}
}

// gds_private_cancel is the part of gds_end for a call that is still pending.
//
//export gds_private_cancel
func gds_private_cancel(out *C.gds_call) {
	if c, err := lookup[*call](out.running, "call"); err == nil {
		c.cancel()
		out.wait_ms = -1
		gds_wait(out)
		_ = closeHandle(out.handle) // the caller never saw it, and has asked for no result
	}
}
