package bus

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gdsembed/gdsembed/server/internal/failure"
	"github.com/nats-io/nats.go"
)

// A call goes first to one replica, which NATS picks. If that replica refuses or is slow, the caller
// repeats the call to all of them, and takes the first good answer. A replica acknowledges each repeat,
// and the caller treats a replica that sends no acknowledgement as dead. So nobody keeps a list of replicas.
const (
	toOne, toAll = ".one", ".all"

	// The first repeat comes after hedgeAfter times the method's usual time, and the pauses then double.
	// Every pause is kept between leastPause and mostPause.
	hedgeAfter            = 4
	leastPause, mostPause = 20 * time.Millisecond, 500 * time.Millisecond
	// silence is how long a call goes on without a sign from any replica. It outlasts a change of NATS server.
	silence = 4 * time.Second
	// Calls fail at once when no replica has been subscribed for longer than absence. A reconnection takes less.
	absence = time.Second
)

var errNoReplica = fmt.Errorf("%w: no replica is ready", failure.ErrUnavailable)

// Replicas are the nodes that serve a subject.
type Replicas struct {
	Bus     *Bus
	Subject string

	usual       sync.Map // for each method, an *atomic.Int64 with a moving average of its calls' times
	absentSince atomic.Pointer[time.Time]
}

// attempt is what one call has learnt so far.
type attempt struct {
	heard   time.Time
	working map[string]bool // by node
	refusal error
	repeats int
}

// Call returns one replica's answer. ctx must have a deadline.
func (r *Replicas) Call(ctx context.Context, method string, request []byte) ([]byte, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	const mostReplies = 64
	replyTo, replies, forget := r.Bus.expect(mostReplies)
	defer forget()
	send := func(to string) {
		deadline, _ := ctx.Deadline()
		m := &nats.Msg{Subject: r.Subject + to, Reply: replyTo, Header: nats.Header{methodHeader: {method}, timeoutHeader: {time.Until(deadline).String()}}}
		r.Bus.attach(ctx, m, request)
		_ = r.Bus.PublishMsg(m) // a call that cannot be sent is repeated, as a lost call is
	}
	start := time.Now()
	a := attempt{heard: start, working: map[string]bool{}}
	defer func() {
		// Without this, the replicas that lost the race would work on until the deadline.
		if a.repeats > 0 || ctx.Err() != nil {
			_ = r.Bus.PublishMsg(&nats.Msg{Subject: r.Subject + toAll, Reply: replyTo, Header: nats.Header{methodHeader: {hangUp}}})
		}
	}()
	average, _ := r.usual.LoadOrStore(method, new(atomic.Int64))
	usual := average.(*atomic.Int64)
	pause := min(max(hedgeAfter*time.Duration(usual.Load()), leastPause), mostPause)
	timer := time.NewTimer(pause)
	defer timer.Stop()
	for send(toOne); ; {
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-timer.C:
			if err := a.giveUp(); err != nil {
				return nil, err
			}
			send(toAll)
			a.repeats++
			timer.Reset(pause)
			pause = min(2*pause, mostPause)
		case reply := <-replies:
			answer, settled, err := r.hear(ctx, &a, reply)
			if settled {
				usual.Add((int64(min(time.Since(start), mostPause)) - usual.Load()) / 16)
				return answer, err
			}
			if a.repeats == 0 {
				timer.Reset(0)
			}
		}
	}
}

func (a *attempt) giveUp() error {
	switch {
	case a.refusal != nil && a.repeats > 0 && len(a.working) == 0:
		return a.refusal
	case time.Since(a.heard) > silence:
		return cmp.Or(a.refusal, fmt.Errorf("%w: %w", failure.ErrUnavailable, errSilent))
	}
	return nil
}

// hear handles a reply, and reports whether it settles the call.
func (r *Replicas) hear(ctx context.Context, a *attempt, reply *nats.Msg) (answer []byte, settled bool, err error) {
	if nobodyListens(reply) {
		r.absentSince.CompareAndSwap(nil, new(time.Now()))
		since := r.absentSince.Load()
		return nil, since != nil && time.Since(*since) > absence, cmp.Or(a.refusal, errNoReplica)
	}
	r.absentSince.Store(nil)
	node := reply.Header.Get(nodeHeader)
	switch reply.Header.Get(stateHeader) {
	case working:
		a.working[node], a.heard = true, time.Now()
		return nil, false, nil
	case failed:
		relayed := new(failure.Relayed)
		err = cmp.Or(json.Unmarshal(reply.Data, relayed), error(relayed))
	default:
		answer, err = r.Bus.body(ctx, reply)
	}
	delete(a.working, node)
	a.refusal = err
	return answer, err == nil || failure.Final(err), err
}
