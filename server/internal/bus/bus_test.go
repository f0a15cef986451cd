package bus

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"time"

	"github.com/gdsembed/gdsembed/internal/base"
	dt "github.com/gdsembed/gdsembed/internal/devicetest"
	"github.com/gdsembed/gdsembed/server/internal/failure"
	"github.com/gdsembed/gdsembed/server/internal/natstest"
	"github.com/nats-io/nats.go"
)

var quiet = slog.New(slog.DiscardHandler)

func connect(t *testing.T, urls string, options ...nats.Option) *Bus {
	b, err := Connect(urls, quiet, options...)
	dt.Check(t, err)
	t.Cleanup(b.Close)
	return b
}

type handler func(ctx context.Context, request []byte) ([]byte, error)

func (handler) Admit(ctx context.Context, _ string, _ int64) (context.Context, func(), error) {
	return ctx, func() {}, nil
}

func (h handler) Answer(ctx context.Context, _ string, request []byte) ([]byte, error) {
	return h(ctx, request)
}

func echo(_ context.Context, request []byte) ([]byte, error) { return request, nil }

// serve starts a replica for each handler, and returns a function that calls them.
func serve(t *testing.T, handlers ...handler) (call func(context.Context, []byte) ([]byte, error)) {
	t.Parallel()
	address := natstest.New(t, "max_payload: 64KB").Address()
	for _, h := range handlers {
		replica := &Replica{Bus: connect(t, address), Subject: "test", Handler: h}
		dt.Check(t, errors.Join(replica.Switch(true), replica.Bus.Flush()))
	}
	replicas := &Replicas{Bus: connect(t, address), Subject: "test"}
	return func(ctx context.Context, request []byte) ([]byte, error) {
		ctx, cancel := context.WithTimeout(ctx, time.Hour)
		defer cancel()
		return replicas.Call(ctx, "method", request)
	}
}

func TestBodiesOfAnySizeArriveWhole(t *testing.T) {
	call := serve(t, echo)
	const piece = 48 << 10
	for _, size := range []int{0, 1, piece, piece + 1, 2 * piece, 20*piece + 7} {
		request := dt.RandomBytes(rand.New(rand.NewPCG(1, 2)), size)
		if answer, err := call(t.Context(), request); err != nil || !bytes.Equal(answer, request) {
			t.Errorf("%d bytes come back as %d, %v", size, len(answer), err)
		}
	}
}

func TestAnotherReplicaAnswersWhenOneRefuses(t *testing.T) {
	call := serve(t, echo, func(context.Context, []byte) ([]byte, error) { return nil, failure.ErrBusy })
	for range 20 {
		_, err := call(t.Context(), nil)
		dt.Check(t, err)
	}
}

func TestAnErrorKeepsItsCodeAndItsMessage(t *testing.T) {
	causes := map[string]error{"busy": failure.ErrBusy, "unknown": base.ErrNotFound, "bad": base.ErrInvalid}
	call := serve(t, func(_ context.Context, name []byte) ([]byte, error) { return nil, causes[string(name)] })
	for name, want := range causes {
		if _, err := call(t.Context(), []byte(name)); failure.OutcomeOf(err) != failure.OutcomeOf(want) || err.Error() != want.Error() {
			t.Errorf("got %v; want %v", err, want)
		}
	}
}

func TestACallWithoutReplicasFailsBeforeItsDeadline(t *testing.T) {
	if _, err := serve(t)(t.Context(), nil); !errors.Is(err, errNoReplica) {
		t.Errorf("got %v", err)
	}
}

func TestTheLoserOfAHedgedCallIsCancelled(t *testing.T) {
	var asked atomic.Int32
	cancelled := make(chan error, 8)
	firstHangs := func(ctx context.Context, _ []byte) ([]byte, error) {
		if asked.Add(1) == 1 {
			<-ctx.Done()
			cancelled <- ctx.Err()
		}
		return nil, ctx.Err()
	}
	_, err := serve(t, firstHangs, firstHangs)(t.Context(), nil)
	dt.Check(t, err)
	if err := <-cancelled; !errors.Is(err, context.Canceled) {
		t.Errorf("the slow replica ended with %v", err)
	}
}

func TestAReplicaStopsWhenItsCallerHangsUp(t *testing.T) {
	ctx, hangUp := context.WithCancel(t.Context())
	cancelled := make(chan error, 8)
	_, err := serve(t, func(ctx context.Context, _ []byte) ([]byte, error) {
		hangUp()
		<-ctx.Done()
		cancelled <- ctx.Err()
		return nil, ctx.Err()
	})(ctx, nil)
	if replicaErr := <-cancelled; !errors.Is(err, context.Canceled) || !errors.Is(replicaErr, context.Canceled) {
		t.Errorf("the caller ended with %v, and the replica with %v", err, replicaErr)
	}
}

func TestAStreamReportsItsSourcesError(t *testing.T) {
	b := connect(t, natstest.New(t, "").Address())
	subject, ended := b.Offer(t.Context(), io.MultiReader(strings.NewReader("start"), iotest.ErrReader(errors.New("bad disk"))))
	if err := b.Fetch(t.Context(), subject, io.Discard); fmt.Sprint(err) != "bad disk" {
		t.Errorf("got %v", err)
	}
	<-ended
}

func withPassword(password string) string {
	return fmt.Sprintf("authorization {user: u, password: %q}", password)
}

func TestAPasswordMayHaveAnyCharacter(t *testing.T) {
	const password = "p/a?s#s,w@o:r d%"
	address := natstest.New(t, withPassword(password)).Address()
	for _, urls := range []string{
		"nats://u:" + password + "@" + address,
		"nats://u:" + password + "@" + address + ", nats://u:" + password + "@" + address,
		"nats://u:p%2Fa%3Fs%23s%2Cw%40o%3Ar%20d%25@" + address,
		"u:p%2Fa%3Fs%23s%2Cw%40o%3Ar%20d%25@" + address,
	} {
		connect(t, urls)
	}
	for _, urls := range []string{"nats://u:se/cret@" + address, "nats://u:se/cret@127.0.0.1:port", "nats://u:se/cret"} {
		if _, err := Connect(urls, quiet); err == nil || strings.Contains(err.Error(), "cret") {
			t.Errorf("%s gives %v", urls, err)
		}
	}
}

func TestARefusedPasswordIsTriedAgain(t *testing.T) {
	t.Parallel()
	server := natstest.New(t, withPassword("right"))
	refusals, back := make(chan error, 100), make(chan bool, 1)
	connect(t, "nats://u:right@"+server.Address(), nats.ReconnectWait(time.Millisecond), nats.ReconnectJitter(0, 0),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
			select {
			case refusals <- err:
			default:
			}
		}),
		nats.ReconnectHandler(func(*nats.Conn) { back <- true }), nats.ClosedHandler(func(*nats.Conn) { close(back) }))
	restart := func(password string) {
		server.Stop()
		server.Settings = withPassword(password)
		server.Start()
	}
	restart("typo")
	for range 3 {
		select {
		case <-refusals:
		case <-back:
			t.Fatal("the connection gave up")
		}
	}
	restart("right")
	if !<-back {
		t.Error("the connection gave up")
	}
}
