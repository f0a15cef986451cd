// Package bus carries calls and streams of any size between nodes, over plain NATS.
package bus

import (
	"errors"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nuid"
)

// Bus is a connection. It is safe for concurrent use.
type Bus struct {
	*nats.Conn
	// Node is a random name for this connection.
	Node string

	inbox   string
	waiting sync.Map // each call's channel of replies, by its reply subject
}

// Connect connects to any of the servers in a list of URLs. Once connected, it reconnects whenever it must.
func Connect(urls string, log *slog.Logger, options ...nats.Option) (*Bus, error) {
	urls, err := escapeCredentials(urls)
	if err != nil {
		return nil, err
	}
	b := &Bus{Node: nuid.Next()}
	connection, err := nats.Connect(urls, append([]nats.Option{
		nats.Name("gdsserve " + b.Node), nats.MaxReconnects(-1), nats.ReconnectWait(200 * time.Millisecond),
		nats.PingInterval(time.Second), nats.MaxPingsOutstanding(2), nats.Timeout(time.Second), nats.FlusherTimeout(5 * time.Second),
		nats.IgnoreAuthErrorAbort(), // the operator may yet correct a server's password
		nats.ReconnectBufSize(-1),   // a message that could not be sent must not arrive after its caller has given up
		nats.DisconnectErrHandler(func(_ *nats.Conn, err error) {
			if err != nil {
				log.Warn("lost NATS", "cause", err)
			}
		}),
		nats.ReconnectHandler(func(c *nats.Conn) { log.Info("connected to NATS again", "server", c.ConnectedAddr()) }),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { log.Warn("NATS", "cause", err) }),
	}, options...)...)
	if err != nil {
		return nil, err
	}
	b.Conn, b.inbox = connection, connection.NewInbox()+"."
	if _, err = b.Subscribe(b.inbox+"*", b.deliver); err != nil {
		b.Close()
		return nil, err
	}
	return b, nil
}

func (b *Bus) deliver(reply *nats.Msg) {
	if replies, ok := b.waiting.Load(reply.Subject); ok {
		select {
		case replies.(chan *nats.Msg) <- reply:
		default: // as if it were lost, which every caller allows for
		}
	}
}

// expect returns a new subject for replies, and a channel that receives them until forget is called.
func (b *Bus) expect(capacity int) (subject string, replies chan *nats.Msg, forget func()) {
	subject, replies = b.inbox+nuid.Next(), make(chan *nats.Msg, capacity)
	b.waiting.Store(subject, replies)
	return subject, replies, func() { b.waiting.Delete(subject) }
}

// nobodyListens reports whether NATS itself sent the reply, to say that the request had no subscriber.
func nobodyListens(reply *nats.Msg) bool { return strings.HasPrefix(reply.Header.Get("Status"), "503") }

// Survey asks every subscriber, and returns the answers that arrive before patience runs out.
func (b *Bus) Survey(subject string, patience time.Duration) (answers [][]byte, err error) {
	const mostAnswers = 1 << 12
	replyTo, replies, forget := b.expect(mostAnswers)
	defer forget()
	if err := b.PublishRequest(subject, replyTo, nil); err != nil {
		return nil, err
	}
	for end := time.After(patience); ; {
		select {
		case reply := <-replies:
			if nobodyListens(reply) {
				return nil, nil
			}
			answers = append(answers, reply.Data)
		case <-end:
			return answers, nil
		}
	}
}

// PieceBytes is the most data that goes in one message.
func (b *Bus) PieceBytes() int {
	const largest, roomForHeaders = 512 << 10, 16 << 10
	most := int(b.MaxPayload())
	return min(max(most-roomForHeaders, most/2), largest)
}

var errSilent = errors.New("no answer came")
