package cluster

import (
	"context"
	"encoding/json"
	"time"

	"github.com/gdsembed/gdsembed/server/internal/bus"
)

// controlPatience bounds an operator's call. The bus notices much sooner if the node has died.
const controlPatience = 24 * time.Hour

func (c *Cluster) controlSubject(node string) string { return c.subject("node.%s", node) }

// control sends an operator's call to one node, whether or not the node is ready.
func (c *Cluster) control(ctx context.Context, node, method string, request, answer any) error {
	ctx, cancel := context.WithTimeout(ctx, controlPatience)
	defer cancel()
	body, err := json.Marshal(request)
	if err == nil {
		body, err = (&bus.Replicas{Bus: c.bus, Subject: c.controlSubject(node)}).Call(ctx, method, body)
	}
	if err != nil {
		return err
	}
	return json.Unmarshal(body, answer)
}

// controlCalls is the node as the bus.Handler of an operator's calls.
type controlCalls struct{ node *Node }

// Admit lets every call in, and ends it when the node closes.
func (c controlCalls) Admit(ctx context.Context, _ string, _ int64) (context.Context, func(), error) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(c.node.life, cancel)
	return ctx, func() { stop(); cancel() }, nil
}

func (c controlCalls) Answer(ctx context.Context, method string, body []byte) (_ []byte, err error) {
	var answer any
	switch method {
	case "digest":
		answer, err = c.node.digests.of(ctx, c.node.Dir)
	case "recover":
		request := new(recoveryRequest)
		if err = unmarshalKnown(body, request); err == nil {
			answer, err = c.node.recoverWhileStopped(ctx, request)
		}
	default:
		err = errUnknownCall(method)
	}
	if err != nil {
		return nil, err
	}
	return json.Marshal(answer)
}
