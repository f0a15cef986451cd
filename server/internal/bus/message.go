package bus

import (
	"bytes"
	"context"
	"strconv"

	"github.com/nats-io/nats.go"
)

// The headers of calls and their replies.
const (
	methodHeader  = "Method"
	timeoutHeader = "Timeout"
	nodeHeader    = "Node"
	stateHeader   = "State"
	// A body that is too large for one message is offered as a stream instead.
	streamHeader, sizeHeader = "Stream", "Size"

	// hangUp, in place of a method, tells the replicas that the caller no longer waits for an answer.
	hangUp = "hang up"

	// The values of stateHeader for a reply.
	working = "working" // the node has the call, and has not finished
	failed  = "failed"  // the data is a failure.Relayed in JSON
)

// attach gives a message its body. If the body has to be streamed, ended is closed when the stream ends.
// Otherwise ended is nil.
func (b *Bus) attach(ctx context.Context, m *nats.Msg, body []byte) (ended <-chan struct{}) {
	if len(body) <= b.PieceBytes() {
		m.Data = body
		return nil
	}
	subject, ended := b.Offer(ctx, bytes.NewReader(body))
	m.Header.Set(streamHeader, subject)
	m.Header.Set(sizeHeader, strconv.Itoa(len(body)))
	return ended
}

func bodySize(m *nats.Msg) int64 {
	size, _ := strconv.ParseUint(m.Header.Get(sizeHeader), 10, 31) // 0 for none
	return int64(size) + int64(len(m.Data))
}

func (b *Bus) body(ctx context.Context, m *nats.Msg) ([]byte, error) {
	subject := m.Header.Get(streamHeader)
	if subject == "" {
		return m.Data, nil
	}
	var body bytes.Buffer
	err := b.Fetch(ctx, subject, &body)
	return body.Bytes(), err
}
