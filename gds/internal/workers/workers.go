// Package workers shares a fixed number of workspaces among all requests. A request's work comes in
// short pieces, and each piece queues for a workspace anew, so requests take turns.
package workers

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gdsembed/gdsembed/internal/invalid"
)

// Config says where pieces run. By default that is on the caller's goroutine and its helpers.
type Config struct {
	// CPUs, if set, are the only processors that pieces run on.
	CPUs []int
	// Executor, if set, is handed each piece and runs it wherever it likes.
	Executor func(task func())
	// Patience is how long Executor may leave a piece unstarted before the pool runs the piece itself.
	Patience time.Duration
	// Serial runs all of a request's pieces on the caller's goroutine, whatever CPUs and Executor say.
	// That suits a GPU, where a piece is only a launch and a wait.
	Serial bool
}

// Pool is safe for concurrent use.
type Pool[W any] struct {
	config Config
	spaces chan W // goroutines wait on a channel in order of arrival, so requests take turns

	pinned        chan func() // tasks for the threads that are tied to Config.CPUs
	pinnedThreads sync.WaitGroup
}

// Start returns a pool, or says why its threads cannot be pinned.
func Start[W any](spaces []W, c Config) (*Pool[W], error) {
	if len(c.CPUs) > 0 && c.Executor != nil {
		return nil, invalid.Errorf("give either CPUs to pin workers to or an executor, not both")
	}
	p := &Pool[W]{config: c, spaces: make(chan W, len(spaces)), pinned: make(chan func())}
	for _, w := range spaces {
		p.spaces <- w
	}
	started := make(chan error)
	for i := 0; i < len(spaces) && len(c.CPUs) > 0; i++ {
		p.pinnedThreads.Go(func() { p.servePinned(started) })
		if err := <-started; err != nil {
			p.Close()
			return nil, err
		}
	}
	return p, nil
}

// Close stops the pinned threads. No work may be running.
func (p *Pool[W]) Close() {
	close(p.pinned)
	p.pinnedThreads.Wait()
}

// Work is a sequence of pieces.
type Work[W, Piece any] interface {
	// Next returns the next piece, and whether others follow. Calls do not overlap.
	Next() (piece Piece, more bool)
	// Do runs a piece. Several may run at once.
	Do(space W, piece Piece) error
}

// Run does all of some work, which has at least one piece, on as many workspaces as it can get. It
// returns the first error, once the pieces that had started have ended.
func Run[W, Piece any](p *Pool[W], work Work[W, Piece]) error {
	r := &run[W, Piece]{pool: p, work: work, more: true}
	if !p.config.Serial {
		r.spareHelpers = cap(p.spaces) - 1
	}
	r.drive()
	r.awaitPieces()
	return r.err
}

// Each is Run for pieces that are known by their numbers, and that wait for a workspace only to take
// turns. It stops when ctx ends.
func Each[W any](ctx context.Context, p *Pool[W], pieces int, do func(piece int) error) error {
	if pieces == 0 {
		return nil
	}
	return Run(p, &numbered[W]{ctx: ctx, pieces: pieces, do: do})
}

type numbered[W any] struct {
	ctx          context.Context
	next, pieces int
	do           func(piece int) error
}

func (n *numbered[W]) Next() (int, bool) {
	n.next++
	return n.next - 1, n.next < n.pieces
}

func (n *numbered[W]) Do(_ W, piece int) error {
	if err := context.Cause(n.ctx); err != nil {
		return err
	}
	return n.do(piece)
}

type run[W, Piece any] struct {
	pool *Pool[W]
	work Work[W, Piece]
	// Both count the pieces that have been taken and have not ended. Nobody waits for a helper that has no piece.
	unfinished sync.WaitGroup
	running    atomic.Int32

	progressMu   sync.Mutex // guards the rest, and work.Next
	more         bool
	spareHelpers int
	err          error
}

// yieldEvery is how long a goroutine works before it offers its processor to others. Go would preempt
// it only after 10 ms, which a lane or a small request would spend waiting.
const yieldEvery = 500 * time.Microsecond

func (r *run[W, Piece]) drive() {
	for yielded := time.Now(); ; {
		piece, ok, helpWanted := r.take()
		if !ok {
			return
		}
		if helpWanted {
			go r.drive()
			// Go reserves the newest goroutine for this processor, and others are slow to take that one. Yielding
			// would start the helper too, but costs two wake-ups on a thread that C or Python has called from.
			go func() {}()
		}
		err := r.pool.Do(func(space W) error { return r.work.Do(space, piece) })
		if !r.finish(err) {
			return
		}
		if time.Since(yielded) > yieldEvery {
			runtime.Gosched()
			yielded = time.Now()
		}
	}
}

// take returns the next piece, and whether to start a helper because there is still more to do.
func (r *run[W, Piece]) take() (piece Piece, ok, helpWanted bool) {
	r.progressMu.Lock()
	defer r.progressMu.Unlock()
	if !r.more {
		return piece, false, false
	}
	piece, r.more = r.work.Next()
	r.unfinished.Add(1)
	r.running.Add(1)
	helpWanted = r.more && r.spareHelpers > 0
	if helpWanted {
		r.spareHelpers--
	}
	return piece, true, helpWanted
}

// finish records a piece's outcome, and reports whether any are left.
func (r *run[W, Piece]) finish(err error) (more bool) {
	r.progressMu.Lock()
	defer r.progressMu.Unlock()
	if err != nil && r.err == nil {
		r.err, r.more = err, false
	}
	r.running.Add(-1)
	r.unfinished.Done()
	return r.more
}

// awaitPieces waits for the helpers' last pieces. Those end sooner than a sleeping thread would wake, so it
// first spins for about the length of a piece, unless other pieces could use the processor.
func (r *run[W, Piece]) awaitPieces() {
	const longestSpin = 150 * time.Microsecond
	for began := time.Now(); r.running.Load() > 0 && len(r.pool.spaces) > 0; {
		if time.Since(began) > longestSpin {
			break
		}
	}
	r.unfinished.Wait()
}

// Do waits for a workspace, and runs one piece on it.
func (p *Pool[W]) Do(piece func(W) error) error {
	space := <-p.spaces
	defer func() { p.spaces <- space }()
	if p.config.Serial || len(p.config.CPUs) == 0 && p.config.Executor == nil {
		return piece(space)
	}
	done := make(chan error, 1)
	task := func() { done <- piece(space) }
	if p.config.Executor == nil {
		p.pinned <- task
		return <-done
	}
	// An executor that has been shut down, or whose threads all wait for this very piece, must not
	// hang the engine.
	var claimed atomic.Bool
	once := func() {
		if !claimed.Swap(true) {
			task()
		}
	}
	rescue := time.AfterFunc(p.config.Patience, once)
	defer rescue.Stop()
	go p.config.Executor(once)
	return <-done
}
