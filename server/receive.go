package server

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/gdsembed/gdsembed/server/internal/check"
	"github.com/gdsembed/gdsembed/server/internal/failure"

	"github.com/dustin/go-humanize"
	"github.com/gdsembed/gdsembed/internal/invalid"
)

const (
	// A body is read in pieces that double between these sizes, so a slow client holds little more than it has sent.
	firstPiece, largestPiece = 4 << 10, 256 << 10
	// Decoding and converting a body takes at most so many times its size, given the limit on its items.
	binaryGrowth, jsonGrowth = 4, 10
)

// enter receives a request's body, and only then takes a place for it. So a slow client holds none.
func (t *ticket) enter(r *http.Request, rt route) (body net.Buffers, err error) {
	place := &t.admission.reads
	if rt.writes {
		place = &t.admission.writes
	}
	full := func() error {
		return fmt.Errorf("%w: it has %d requests in progress; try again", failure.ErrBusy, place.limit)
	}
	growth := int64(binaryGrowth)
	if rt.maxBody != check.MaxMessageBytes || strings.Contains(r.Header.Get("Content-Type"), "json") {
		growth, rt.maxBody = jsonGrowth, min(rt.maxBody, maxJSONPutBytes)
	}
	if r.ContentLength > rt.maxBody {
		return nil, tooLarge(rt.maxBody)
	}
	if place.taken.Load() >= place.limit { // refusing is cheapest before the body is kept
		return nil, full()
	}
	body, size, err := t.receive(r.Body, rt.maxBody)
	if err != nil {
		return nil, err
	}
	if !place.take(1) {
		return nil, full()
	}
	t.place = place
	return body, t.reserve(growth * size)
}

func tooLarge(limit int64) error {
	return fmt.Errorf("%w: the limit is %s", failure.ErrTooLarge, humanize.IBytes(uint64(limit)))
}

func (t *ticket) receive(body io.Reader, limit int64) (pieces net.Buffers, size int64, err error) {
	for length := int64(firstPiece); size <= limit; length = min(2*length, largestPiece) {
		if err := t.grow(length, smallBody); err != nil {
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

// fill reads up to a piece's capacity. Unlike io.ReadFull, it tells a body's end from one that was cut off.
func fill(piece []byte, body io.Reader) (_ []byte, err error) {
	for n := 0; len(piece) < cap(piece) && err == nil; piece = piece[:len(piece)+n] {
		n, err = body.Read(piece[len(piece):cap(piece)])
	}
	return piece, err
}

// admit lets the requests of a route in to their handler, or refuses them.
func (s *Server) admit(rt route, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		t, start := &ticket{admission: s.admission}, time.Now()
		defer func() {
			t.end()
			s.record(rt.call, t.failure, time.Since(start))
		}()
		var body net.Buffers
		if t.failure = s.access.check(r, rt.writes); t.failure == nil {
			body, t.failure = t.enter(r, rt)
		}
		if t.failure != nil {
			t.end()
			discardBody(r)
			rt.refuse(w, r, t.failure)
			return
		}
		ctx := context.WithValue(r.Context(), ticketKey{}, t)
		// These fail only for a connection that has closed, which ends the context too.
		control := http.NewResponseController(w)
		_ = control.SetReadDeadline(time.Time{})
		if rt.long {
			_ = control.SetWriteDeadline(time.Time{})
		} else {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, s.options.Timeout)
			defer cancel()
		}
		r = r.WithContext(ctx)
		r.Body, t.failure = io.NopCloser(&body), errUndecodable
		next.ServeHTTP(w, r)
	})
}

// errUndecodable is a ticket's failure until a call has been made. Connect answers for one that it cannot decode.
var errUndecodable = invalid.Errorf("the request could not be decoded")

// discardBody lets an HTTP/1 client finish sending, or it would see a broken connection and not the refusal.
func discardBody(r *http.Request) {
	if r.ProtoMajor == 1 && r.Header.Get("Expect") == "" {
		_, _ = io.CopyN(io.Discard, r.Body, 4*check.MaxMessageBytes)
	}
}
