package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"regexp"
	"time"

	"github.com/gdsembed/gdsembed/internal/invalid"
	"github.com/gdsembed/gdsembed/server/internal/bus"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// Cluster is a connection to one cluster.
type Cluster struct {
	name string
	bus  *bus.Bus
	js   jetstream.JetStream
	log  *slog.Logger
}

var validName = regexp.MustCompile(`^[a-zA-Z0-9-]{1,64}$`)

// Connect connects to NATS.
func Connect(urls, name string, log *slog.Logger, options ...nats.Option) (_ *Cluster, err error) {
	if urls == "" {
		return nil, invalid.Errorf("no NATS server is named: give --nats, or set GDSEMBED_NATS")
	}
	if !validName.MatchString(name) {
		return nil, invalid.Errorf("the cluster's name is %q: use up to 64 letters, digits and hyphens", name)
	}
	c := &Cluster{name: name, log: log}
	if c.bus, err = bus.Connect(urls, log, options...); err != nil {
		return nil, fmt.Errorf("connecting to NATS: %w", err)
	}
	if c.js, err = jetstream.New(c.bus.Conn); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// Await is Connect for a node, which may have been started a moment before NATS. It waits for a server to
// listen. If a server refuses the node, such as for a wrong password, Await fails at once.
func Await(ctx context.Context, urls, name string, log *slog.Logger, options ...nats.Option) (*Cluster, error) {
	ctx, cancel := context.WithTimeout(ctx, joinPatience)
	defer cancel()
	for first := true; ; first = false {
		c, err := Connect(urls, name, log, options...)
		if !isUnreachable(err) {
			return c, err
		}
		if first {
			log.Warn("waiting for NATS", "cause", err)
		}
		if sleep(ctx, 200*time.Millisecond) != nil {
			return nil, fmt.Errorf("%w, after: %w", ctx.Err(), err)
		}
	}
}

func isUnreachable(err error) bool {
	failed, isNetworkError := errors.AsType[*net.OpError](err)
	return errors.Is(err, nats.ErrNoServers) || isNetworkError && failed.Op == "dial"
}

// Close disconnects.
func (c *Cluster) Close() { c.bus.Close() }

func (c *Cluster) subject(format string, args ...any) string {
	return "gdsembed." + c.name + "." + fmt.Sprintf(format, args...)
}

// natsPatience is how long one request to NATS may take. A server that has just died never answers.
const natsPatience = 2 * time.Second

// retry calls try until it succeeds or ctx ends. Each call gets a little more time than the last.
func retry(ctx context.Context, try func(context.Context) error) error {
	const pause = 50 * time.Millisecond
	for patience := time.Second; ; patience = min(patience+patience/8, 4*time.Second) {
		brief, cancel := context.WithTimeout(ctx, patience)
		err := try(brief)
		cancel()
		if err == nil {
			return nil
		}
		if sleep(ctx, pause) != nil {
			return fmt.Errorf("%w, after: %w", ctx.Err(), err)
		}
	}
}

func sleep(ctx context.Context, duration time.Duration) error {
	select {
	case <-time.After(duration):
	case <-ctx.Done():
	}
	return ctx.Err()
}

// syncWarnings names the NATS servers that could lose an acknowledged write in a power cut. The servers reveal
// their settings only if NATS's system account exports the request, as it does in deploy/nats.conf.
func (c *Cluster) syncWarnings() (warnings []string) {
	const advice = "set sync_interval: always, or a power cut can lose acknowledged writes"
	answers, _ := c.bus.Survey("$SYS.REQ.SERVER.PING.JSZ", surveyTime) // a failure gives no answers
	if len(answers) == 0 {
		return []string{"NATS does not say whether it syncs each write, as it would with deploy/nats.conf: " + advice}
	}
	for _, answer := range answers {
		var report struct {
			Server struct{ Name string }
			Data   struct {
				Disabled bool
				Config   struct {
					SyncAlways bool `json:"sync_always"`
				}
			}
		}
		if json.Unmarshal(answer, &report) != nil || !report.Data.Disabled && !report.Data.Config.SyncAlways {
			warnings = append(warnings, fmt.Sprintf("the NATS server %s does not sync each write: %s", report.Server.Name, advice))
		}
	}
	return warnings
}
