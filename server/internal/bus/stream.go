package bus

import (
	"context"
	"errors"
	"io"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
)

// A stream is pulled a piece at a time, by the piece's number. So a lost message is only asked for again,
// and the reader sets the pace.
const (
	// The values of stateHeader for a piece.
	notYet    = "not yet" // the source is slow, and the reader is to ask again
	lastPiece = "last"
	broken    = "broken" // the data is the cause

	pieceWait = time.Second
	// streamPatience is how long either side waits for a sign of the other.
	streamPatience = 10 * time.Second
)

// Offer returns a subject from which one reader can fetch the source. ended is closed when the reader has
// finished or gone, or when ctx ends. A read of the source may still be running then.
func (b *Bus) Offer(ctx context.Context, source io.Reader) (subject string, ended <-chan struct{}) {
	subject, requests, forget := b.expect(1)
	pieces, done := make(chan *nats.Msg), make(chan struct{})
	go readPieces(source, b.PieceBytes(), pieces, done)
	go func() {
		defer close(done)
		defer forget()
		b.servePieces(ctx, requests, pieces)
	}()
	return subject, done
}

func readPieces(source io.Reader, size int, pieces chan<- *nats.Msg, done <-chan struct{}) {
	for more := true; more; {
		data, err := io.ReadAll(io.LimitReader(source, int64(size)))
		piece := &nats.Msg{Data: data, Header: nats.Header{}}
		if err != nil {
			piece.Data, more = []byte(err.Error()), false
			piece.Header.Set(stateHeader, broken)
		} else if more = len(data) == size; !more {
			piece.Header.Set(stateHeader, lastPiece)
		}
		select {
		case pieces <- piece:
		case <-done:
			return
		}
	}
}

func (b *Bus) servePieces(ctx context.Context, requests, pieces <-chan *nats.Msg) {
	var current *nats.Msg
	for number := -1; ; {
		var request *nats.Msg
		select {
		case request = <-requests:
		case <-time.After(streamPatience):
			return
		case <-ctx.Done():
			return
		}
		wanted, err := strconv.Atoi(string(request.Data))
		if err != nil { // an empty request means that the reader has finished
			return
		}
		if wanted == number+1 {
			select {
			case current = <-pieces:
				number++
			case <-time.After(pieceWait):
			}
		}
		answer := nats.Msg{Subject: request.Reply, Header: nats.Header{stateHeader: {notYet}}}
		if wanted == number && current != nil {
			answer.Header, answer.Data = current.Header, current.Data
		}
		_ = b.PublishMsg(&answer) // the reader asks again
	}
}

// Fetch copies the stream that is offered at a subject to a writer.
func (b *Bus) Fetch(ctx context.Context, subject string, into io.Writer) error {
	defer func() { _ = b.Publish(subject, nil) }() // without it, the offer times out
	for number, heard := 0, time.Now(); ; {
		patience, cancel := context.WithTimeout(ctx, 2*pieceWait)
		piece, err := b.RequestWithContext(patience, subject, []byte(strconv.Itoa(number)))
		cancel()
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if err != nil && time.Since(heard) > streamPatience/2 {
			return errors.Join(errSilent, err)
		}
		if err != nil {
			time.Sleep(20 * time.Millisecond) // it fails at once while either side is reconnecting
			continue
		}
		heard = time.Now()
		switch state := piece.Header.Get(stateHeader); state {
		case notYet:
		case broken:
			return errors.New(string(piece.Data))
		default:
			if _, err := into.Write(piece.Data); err != nil || state == lastPiece {
				return err
			}
			number++
		}
	}
}
