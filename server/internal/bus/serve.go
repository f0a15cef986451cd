package bus

import (
	"context"
	"encoding/json"
	"errors"
	"sync"
	"time"

	"github.com/gdsembed/gdsembed/server/internal/failure"
	"github.com/nats-io/nats.go"
)

// Handler answers calls.
type Handler interface {
	// Admit lets in a call whose body has size bytes, or refuses it. leave is called after the answer is sent.
	Admit(ctx context.Context, method string, size int64) (_ context.Context, leave func(), err error)
	Answer(ctx context.Context, method string, request []byte) ([]byte, error)
}

// Replica answers the calls of [Replicas], while it is switched on.
type Replica struct {
	Bus     *Bus
	Subject string
	Handler Handler

	stateMu       sync.Mutex
	subscriptions []*nats.Subscription
	calls         map[string]context.CancelFunc // the calls in progress, by their reply subjects
	running       sync.WaitGroup
}

// Switch starts or stops taking calls.
func (r *Replica) Switch(on bool) error {
	r.stateMu.Lock()
	defer r.stateMu.Unlock()
	if on == (r.subscriptions != nil) {
		return nil
	}
	if !on {
		for _, s := range r.subscriptions {
			_ = s.Unsubscribe() // it fails only on a closed connection
		}
		r.subscriptions = nil
		return nil
	}
	one, oneErr := r.Bus.QueueSubscribe(r.Subject+toOne, "replicas", func(m *nats.Msg) { r.take(m, false) })
	all, allErr := r.Bus.Subscribe(r.Subject+toAll, func(m *nats.Msg) { r.take(m, true) })
	r.subscriptions = []*nats.Subscription{one, all}
	return errors.Join(oneErr, allErr)
}

// Wait returns once the calls in progress have been answered. Switch the replica off first.
func (r *Replica) Wait() { r.running.Wait() }

func (r *Replica) take(call *nats.Msg, repeated bool) {
	r.stateMu.Lock()
	defer r.stateMu.Unlock()
	cancel, inProgress := r.calls[call.Reply]
	hungUp := call.Header.Get(methodHeader) == hangUp
	if hungUp && inProgress {
		cancel()
	}
	if hungUp || r.subscriptions == nil {
		return
	}
	if repeated {
		r.reply(call, working, nil)
	}
	if inProgress {
		return
	}
	if r.calls == nil {
		r.calls = map[string]context.CancelFunc{}
	}
	ctx, cancel := context.WithCancel(context.Background())
	r.calls[call.Reply] = cancel
	r.running.Go(func() {
		defer cancel()
		if err := r.answer(ctx, call); err != nil {
			cause, _ := json.Marshal(failure.Relayed{Outcome: failure.OutcomeOf(err), Message: err.Error()}) // it has only numbers and strings
			r.reply(call, failed, cause)
		}
		r.stateMu.Lock()
		defer r.stateMu.Unlock()
		delete(r.calls, call.Reply)
	})
}

func (r *Replica) reply(call *nats.Msg, state string, data []byte) {
	// If it is lost, the caller repeats the call.
	_ = r.Bus.PublishMsg(&nats.Msg{Subject: call.Reply, Header: nats.Header{nodeHeader: {r.Bus.Node}, stateHeader: {state}}, Data: data})
}

func (r *Replica) answer(ctx context.Context, call *nats.Msg) error {
	timeout, err := time.ParseDuration(call.Header.Get(timeoutHeader))
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	method := call.Header.Get(methodHeader)
	ctx, leave, err := r.Handler.Admit(ctx, method, bodySize(call))
	if err != nil {
		return err
	}
	defer leave()
	request, err := r.Bus.body(ctx, call)
	if err != nil {
		return err
	}
	answer, err := r.Handler.Answer(ctx, method, request)
	if err != nil {
		return err
	}
	m := &nats.Msg{Subject: call.Reply, Header: nats.Header{nodeHeader: {r.Bus.Node}}}
	ended := r.Bus.attach(ctx, m, answer)
	if err := r.Bus.PublishMsg(m); err != nil || ended == nil {
		return err
	}
	<-ended // the answer's memory stays reserved until the caller has fetched it
	return nil
}
