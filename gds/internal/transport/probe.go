package transport

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"time"

	"github.com/gdsembed/gdsembed/internal/directio"
)

const (
	probeReads   = 128
	probeRounds  = 7
	probeTimeout = 2 * time.Second
	// probeNoise is how much slower a transport may measure and still count as no slower.
	probeNoise = 1.05
)

// errProbeStuck means that a probe's reads may still land, so the arena must never be freed.
var errProbeStuck = errors.New("its reads did not end")

// probe times random reads of the sample through a transport.
type probe struct {
	t     *Transport
	file  *File
	queue Queue
	times []time.Duration
}

// compareSpeed returns an error unless candidate reads the sample no slower than other. They take
// turns, since a disk's speed drifts.
func compareSpeed(candidate, other *Transport) (err error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	probes := []*probe{{t: candidate}, {t: other}}
	for _, p := range probes {
		if p.file, err = p.t.OpenFile(p.t.config.Sample); err != nil {
			return err
		}
		defer p.file.Close()
		if p.queue, err = p.t.NewQueue(0); err != nil {
			return err
		}
		defer p.queue.Close()
	}
	for range probeRounds {
		for _, p := range probes {
			if err := p.round(); err != nil {
				return fmt.Errorf("probing %s: %w", p.t.Name, err)
			}
		}
	}
	if ratio := probes[0].median() / probes[1].median(); ratio > probeNoise {
		return fmt.Errorf("a probe took %.2f times as long as through %s", ratio, other.Name)
	}
	return nil
}

func (p *probe) round() error {
	count := min(probeReads, p.t.Arena.Size()/p.t.Alignment, int64(p.t.config.Depth))
	reads := make([]Read, count)
	for i := range reads {
		block := rand.Int64N(max(p.file.Size/directio.Block, 1))
		reads[i] = Read{File: p.file, Offset: block * directio.Block, At: int64(i) * p.t.Alignment, Size: directio.Block}
	}
	start := time.Now()
	err := p.read(reads, start.Add(probeTimeout))
	p.times = append(p.times, time.Since(start))
	return err
}

// read waits for the reads that it has started even after a read fails. It marks the transport as stuck if
// any read may still land.
func (p *probe) read(reads []Read, deadline time.Time) (failure error) {
	for failure == nil && len(reads) > 0 || p.queue.Pending() > 0 {
		if time.Now().After(deadline) {
			p.t.stuck = true
			return errors.Join(errProbeStuck, failure)
		}
		if failure == nil {
			var accepted int
			accepted, failure = p.queue.Submit(reads)
			reads = reads[accepted:]
		}
		completions, err := p.queue.Poll(nil, p.queue.Pending(), time.Millisecond)
		failure = cmp.Or(failure, err)
		for _, c := range completions {
			failure = cmp.Or(failure, c.Err)
			p.t.stuck = p.t.stuck || c.MayStillLand
		}
	}
	return failure
}

func (p *probe) median() float64 {
	slices.Sort(p.times)
	return p.times[len(p.times)/2].Seconds()
}
