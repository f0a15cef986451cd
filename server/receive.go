package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/gdsembed/gdsembed/internal/invalid"
	"github.com/gdsembed/gdsembed/server/internal/failure"
)

const (
	// A body is read in pieces that double between these sizes, so a slow client holds little more than it has sent.
	firstPiece, largestPiece = 4 << 10, 256 << 10
	// Decoding and converting a body takes at most this multiple of its size, given the limit on its items.
	binaryGrowth, jsonGrowth = 4, 10
)

// enter receives a request's body, and only then takes a place and memory for serving it, so a slow
// client holds neither.
func (t *ticket) enter(control *http.ResponseController, r *http.Request, rt route) (net.Buffers, error) {
	place := &t.admission.reads
	if rt.writes {
		place = &t.admission.writes
	}
	full := func() error {
		if t.collection != wholeServer {
			return fmt.Errorf("%w: the collection has its share of the requests in progress; try again", failure.ErrBusy)
		}
		return fmt.Errorf("%w: it has %d requests in progress; try again", failure.ErrBusy, place.limit)
	}
	growth := int64(binaryGrowth)
	if rt.maxBody != maxMessageBytes || strings.Contains(r.Header.Get("Content-Type"), "json") {
		growth, rt.maxBody = jsonGrowth, min(rt.maxBody, maxJSONPutBytes)
	}
	if r.ContentLength > rt.maxBody {
		return nil, tooLarge(rt.maxBody)
	}
	if place.isFull(t.collection) { // refusing is cheapest before the body is kept
		return nil, full()
	}
	transfers, arriving := &t.admission.transfers, &transfer{setDeadline: control.SetReadDeadline}
	body, size, err := receive(r.Body, rt.maxBody, func(bytes int64) error { return transfers.grow(arriving, bytes, false) })
	if err := cmp.Or(transfers.end(arriving), err); err != nil {
		return nil, err
	}
	if !place.take(t.collection, 0, 1) {
		return nil, full()
	}
	t.place = place
	if body, size, err = t.decompress(r.Header, body, size, rt.maxBody); err != nil {
		return nil, err
	}
	return body, t.reserve((1 + growth) * size)
}

func tooLarge(limit int64) error {
	return fmt.Errorf("%w: the limit is %s", failure.ErrTooLarge, humanize.IBytes(uint64(limit)))
}

// receive reads a body of up to limit bytes. It calls reserve before it allocates each piece.
func receive(body io.Reader, limit int64, reserve func(bytes int64) error) (pieces net.Buffers, size int64, err error) {
	for length := int64(firstPiece); size <= limit; length = min(2*length, largestPiece) {
		if err := reserve(length); err != nil {
			return nil, 0, err
		}
		piece, err := fill(make([]byte, 0, length), body)
		pieces, size = append(pieces, piece), size+int64(len(piece))
		switch {
		case errors.Is(err, io.EOF) && size <= limit:
			return pieces, size, nil
		case errors.Is(err, os.ErrDeadlineExceeded):
			return nil, 0, failure.ErrSlow
		case err != nil && !errors.Is(err, io.EOF):
			return nil, 0, invalid.Errorf("the body: %w", err)
		}
	}
	return nil, 0, tooLarge(limit)
}

// fill reads up to a piece's capacity. Unlike io.ReadFull, it tells a complete body from a truncated body.
func fill(piece []byte, body io.Reader) (_ []byte, err error) {
	for n := 0; len(piece) < cap(piece) && err == nil; piece = piece[:len(piece)+n] {
		n, err = body.Read(piece[len(piece):cap(piece)])
	}
	return piece, err
}

// admit checks a request's access, receives its body and passes it to next, unless the server is full.
func (s *Server) admit(rt route, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		control, start := http.NewResponseController(w), time.Now()
		t := &ticket{admission: s.admission, writes: rt.writes, header: w.Header(), answer: transfer{setDeadline: control.SetWriteDeadline}}
		defer func() {
			t.end()
			t.failure = cmp.Or(t.failure, s.admission.transfers.end(&t.answer))
			s.record(rt.call, t.collection, t.failure, time.Since(start))
		}()
		var body net.Buffers
		if t.failure = s.authorize(t, r, rt); t.failure == nil {
			body, t.failure = t.enter(control, r, rt)
		}
		if t.failure != nil {
			t.end()
			discardBody(r)
			if errors.Is(t.failure, failure.ErrSlow) && r.ProtoMajor == 1 {
				w.Header().Set("Connection", "close") // a read that timed out has ended the connection's context
			}
			rt.refuse(w, r, t.failure)
			return
		}
		ctx := context.WithValue(r.Context(), ticketKey{}, t)
		// These fail only for a connection that has closed, which ends the context too.
		_ = control.SetReadDeadline(time.Time{})
		if rt.long {
			_ = control.SetWriteDeadline(time.Time{})
		} else {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, s.options.Timeout)
			defer cancel()
		}
		if ctx, t.failure = s.findStore(ctx, t, rt); t.failure != nil {
			t.end()
			rt.refuse(w, r, t.failure)
			return
		}
		r = r.WithContext(ctx)
		r.Body, t.failure = io.NopCloser(&body), errUndecodable
		t.header.Set(classHeader, string(failure.OutcomeOf(t.failure).Class))
		next.ServeHTTP(w, r)
	})
}

// errUndecodable is a ticket's failure until a call has been made. If Connect cannot decode
// a request, it answers by itself and makes no call.
var errUndecodable = invalid.Errorf("the request could not be decoded")

// discardBody lets an HTTP/1 client finish sending, or it would see a broken connection and not the refusal.
func discardBody(r *http.Request) {
	if r.ProtoMajor == 1 && r.Header.Get("Expect") == "" {
		_, _ = io.CopyN(io.Discard, r.Body, 4*maxMessageBytes)
	}
}
