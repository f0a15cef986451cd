package server

import (
	"cmp"
	"crypto/tls"
	"log/slog"
	"time"

	"github.com/gdsembed/gdsembed/gds"
	"github.com/gdsembed/gdsembed/internal/invalid"
)

// Options configures a [Server]. The zero value serves reads and writes to the loopback interface.
type Options struct {
	// Engine configures the engine. Its Logger is the server's too, and its WriteWait is Timeout by default.
	Engine gds.Options

	// ReadTokens and WriteTokens are bearer tokens. A write token also reads. Once there is any, every
	// request but the health checks needs one. With [OpenRoot], an entry such as "TOKEN collections=manuals,acme-*"
	// limits its token to those collections.
	ReadTokens, WriteTokens []string
	// AllowAnonymous lets Serve listen beyond the loopback interface without tokens.
	AllowAnonymous bool
	// AllowedHosts are further names that a server without tokens answers to. It always answers to
	// loopback names and to its own address.
	AllowedHosts []string
	// TLS, if set, is used for every connection.
	TLS *tls.Config
	// ReadOnly refuses every request that writes, and never compacts or retrains.
	ReadOnly bool
	// SnapshotDir is the folder that snapshots go under. Without one they are refused.
	SnapshotDir string

	// Timeout limits the time to receive a request, and then again the time to serve it: 10 s by default.
	// A client's shorter deadline holds too. Compactions and snapshots have only the client's.
	Timeout time.Duration
	// MaxRequests is how many reads are served at once: 64 by default. The limit for writes that wait
	// for a commit is four times MaxRequests.
	MaxRequests int
	// MemoryBytes bounds the memory for serving requests: 192 MiB by default. Bodies that are arriving
	// and answers that are leaving may take half as much again.
	MemoryBytes int64
	// DrainDelay is how long requests are still taken once readiness has begun to fail at shutdown, so
	// that a load balancer can notice.
	DrainDelay time.Duration

	// NoRecallMonitor turns off Engine.MonitorRecall, which a server otherwise turns on.
	NoRecallMonitor bool
	// ManualCompaction leaves compaction to requests.
	ManualCompaction bool
	// CompactionRate caps the bytes a second of any compaction: 64 MiB by default.
	CompactionRate int64
}

func (o Options) withDefaults() (Options, error) {
	if min(int64(o.Timeout), int64(o.MaxRequests), o.MemoryBytes, int64(o.DrainDelay), o.CompactionRate) < 0 {
		return o, invalid.Errorf("no time, size or count can be negative")
	}
	o.Timeout, o.MaxRequests = cmp.Or(o.Timeout, 10*time.Second), cmp.Or(o.MaxRequests, 64)
	o.MemoryBytes, o.CompactionRate = cmp.Or(o.MemoryBytes, 192<<20), cmp.Or(o.CompactionRate, 64<<20)
	o.Engine.ManualRetraining = o.Engine.ManualRetraining || o.ReadOnly
	o.Engine.MonitorRecall = !o.NoRecallMonitor
	o.Engine.WriteWait = cmp.Or(o.Engine.WriteWait, o.Timeout)
	o.Engine.Logger = cmp.Or(o.Engine.Logger, slog.New(slog.DiscardHandler))
	return o, nil
}
