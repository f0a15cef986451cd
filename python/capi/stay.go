package main

// #include "private.h"
import "C"

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// A call that can be polled runs on one of Go's threads, and the two wake-ups take about 0.1 ms. So Python
// asks for a query to stay on the calling thread, and pace grants that when the query is likely to be brief.

// The longest that a query may take to count as brief. Each time a query that stays has to wait for other
// goroutines, its thread needs a wake-up. That happens more often on the host, where they also score.
const (
	briefOnGPU  = 20 * time.Millisecond
	briefOnHost = 5 * time.Millisecond
)

// pace is what an engine's recent queries say about its next query.
type pace struct {
	gpu          bool
	running      atomic.Int32
	lastWasBrief atomic.Bool
}

// expectsBrief is false beside other queries too, since Go switches faster between its own threads.
func (p *pace) expectsBrief() bool { return p.lastWasBrief.Load() && p.running.Load() == 0 }

func (p *pace) time(query func() error) error {
	began, limit := time.Now(), briefOnHost
	if p.gpu {
		limit = briefOnGPU
	}
	p.running.Add(1)
	defer p.running.Add(-1)
	err := query()
	p.lastWasBrief.Store(err == nil && time.Since(began) <= limit)
	return err
}

// untilCtrlC returns a context that ends at the next SIGINT that catch_ctrl_c catches.
func untilCtrlC() context.Context { return *watchCtrlC().Load() }

var watchCtrlC = sync.OnceValue(func() *atomic.Pointer[context.Context] {
	var current atomic.Pointer[context.Context]
	renew := func() context.CancelFunc {
		ctx, cancel := context.WithCancel(context.Background())
		current.Store(&ctx)
		return cancel
	}
	go func(cancel context.CancelFunc) {
		for {
			C.await_ctrl_c()
			next := renew()
			cancel()
			cancel = next
		}
	}(renew())
	return &current
})
