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

	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/internal/base"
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
		return nil, invalid.Errorf("no NATS server is named")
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
// listen. A server that refuses it, as for a wrong password, is an error at once.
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
	failed, isNetworks := errors.AsType[*net.OpError](err)
	return errors.Is(err, nats.ErrNoServers) || isNetworks && failed.Op == "dial"
}

// Close disconnects.
func (c *Cluster) Close() { c.bus.Close() }

func (c *Cluster) subject(format string, args ...any) string {
	return "gdsembed." + c.name + "." + fmt.Sprintf(format, args...)
}

// definition is what every node's store must have in common. The first node sets it.
type definition struct {
	Shards    int         `json:"shards"`
	Shape     index.Shape `json:"shape"`
	StringIDs bool        `json:"string_ids"`
	Model     string      `json:"model"`
}

func (d definition) String() string {
	return fmt.Sprintf("%d shards, CLS width %d, BOW width %d, string ids %v and model %q", d.Shards, d.Shape.CLS, d.Shape.BOW, d.StringIDs, d.Model)
}

func (d definition) schema() base.Schema { return base.Schema{Shape: d.Shape, Named: d.StringIDs} }

// The definition is the metadata of a stream without messages, since only one node can create a stream.
func (c *Cluster) definitionStream() string { return "gdsembed_" + c.name }

const metadataKey = "gdsembed"

// readMetadata returns a stream's state, and decodes what the stream was created with.
func (c *Cluster) readMetadata(ctx context.Context, name string, metadata any) (jetstream.StreamState, error) {
	stream, err := c.js.Stream(ctx, name)
	if err != nil {
		return jetstream.StreamState{}, err
	}
	info := stream.CachedInfo()
	if info.Cluster != nil && info.Cluster.Leader == "" {
		return info.State, errors.New("the stream has no leader") // so the state may be old
	}
	return info.State, json.Unmarshal([]byte(info.Config.Metadata[metadataKey]), metadata)
}

// ensureStream creates a stream unless it exists, and replaces metadata by the stream's own.
func (c *Cluster) ensureStream(ctx context.Context, name, subject string, copies int, metadata any) error {
	wanted, err := json.Marshal(metadata)
	if err != nil {
		return err
	}
	if copies == 0 {
		if copies = 3; c.bus.ConnectedClusterName() == "" {
			copies = 1
		}
	}
	return retry(ctx, func(ctx context.Context) error {
		_, err := c.readMetadata(ctx, name, metadata)
		if !errors.Is(err, jetstream.ErrStreamNotFound) {
			return err
		}
		_, err = c.js.CreateStream(ctx, jetstream.StreamConfig{
			Name: name, Subjects: []string{subject}, Storage: jetstream.FileStorage, Replicas: copies, Metadata: map[string]string{metadataKey: string(wanted)},
		})
		if err != nil {
			return fmt.Errorf("creating the stream %s on %d servers: %w", name, copies, err)
		}
		return nil
	})
}

// retry tries until it succeeds or ctx ends. Each try is short, since a request to a server that has just
// died is never answered.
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

// syncWarnings says where an acknowledged write could be lost to a power cut. Only NATS's system account
// may ask the servers for their settings, unless it exports that request.
func (c *Cluster) syncWarnings() (warnings []string) {
	const advice = "set sync_interval: always, or a power cut can lose acknowledged writes"
	answers, _ := c.bus.Survey("$SYS.REQ.SERVER.PING.JSZ", surveyTime) // a failure gives none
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
