package cluster

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"time"

	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/internal/invalid"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nuid"
	"golang.org/x/sys/unix"
)

// scratchDir holds copies of the store on their way in or out. It lies beside the store, so that a copy
// can be renamed into place.
func (n *Node) scratchDir() string {
	return filepath.Join(filepath.Dir(n.Dir), "."+filepath.Base(n.Dir)+".copies")
}

func (n *Node) newScratch() (string, error) {
	return filepath.Join(n.scratchDir(), nuid.Next()), os.MkdirAll(n.scratchDir(), 0o777)
}

// offerCopy answers a peer with the subject of a snapshot, as a tar stream.
func (n *Node) offerCopy(request *nats.Msg) {
	n.stateMu.Lock()
	defer n.stateMu.Unlock()
	if n.life.Err() != nil {
		return
	}
	ctx, cancel := context.WithCancel(n.life)
	reader, writer := io.Pipe()
	subject, ended := n.bus.Offer(ctx, reader)
	n.copies.Add(1)
	n.background.Go(func() { writer.CloseWithError(n.writeCopy(ctx, writer)) })
	n.background.Go(func() {
		<-ended
		cancel()
		reader.Close()
		n.copies.Add(-1)
	})
	_ = request.Respond([]byte(subject)) // if it is lost, the offer times out
}

func (n *Node) writeCopy(ctx context.Context, out io.Writer) error {
	dir, err := n.newScratch()
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	e, done := n.host.Engine()
	err = e.Snapshot(ctx, dir)
	done()
	if err != nil {
		return err
	}
	archive := tar.NewWriter(out)
	return cmp.Or(archive.AddFS(os.DirFS(dir)), archive.Close())
}

// copyFromPeer replaces the store, if any, by that of a ready peer which has reached a position. It waits
// for there to be one.
func (n *Node) copyFromPeer(ctx context.Context, least uint64) error {
	for reported := ""; ; {
		err := n.tryCopy(ctx, least)
		if err == nil || errors.Is(err, index.ErrInvalid) {
			return err
		}
		if err.Error() != reported {
			n.log.Warn("waiting to copy a peer's store", "cause", err)
		}
		reported = err.Error()
		if err := sleep(ctx, watchEvery); err != nil {
			return err
		}
	}
}

func (n *Node) tryCopy(ctx context.Context, least uint64) error {
	replicas, err := n.survey()
	if err != nil {
		return err
	}
	rand.Shuffle(len(replicas), func(i, j int) { replicas[i], replicas[j] = replicas[j], replicas[i] }) // one may be damaged
	for _, peer := range replicas {
		if peer.Shards != n.Shard.Count {
			return invalid.Errorf("the cluster %s has %d shards, and this node has %d", n.name, peer.Shards, n.Shard.Count)
		}
		if peer.Shard == n.Shard.Number && peer.Ready && peer.Position >= least {
			return n.copyFrom(ctx, peer.Node)
		}
	}
	return fmt.Errorf("shard %v has no ready replica; its first needs a store of its own", n.Shard)
}

func (n *Node) copyFrom(ctx context.Context, peer string) error {
	n.log.Info("copying a peer's store", "peer", peer)
	dir, err := n.newScratch()
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	offer, err := n.bus.Request(n.subject("copy.%s", peer), nil, 2*time.Second)
	if err != nil {
		return err
	}
	reader, writer := io.Pipe()
	defer reader.Close()
	go func() { writer.CloseWithError(n.bus.Fetch(ctx, string(offer.Data), writer)) }()
	if err := unpack(tar.NewReader(reader), dir); err != nil {
		return err
	}
	if err := verify(ctx, dir); err != nil {
		return err
	}
	// An exchange leaves the old store at dir, to be removed, and never leaves the path empty.
	err = unix.Renameat2(unix.AT_FDCWD, dir, unix.AT_FDCWD, n.Dir, unix.RENAME_EXCHANGE)
	if errors.Is(err, unix.ENOENT) {
		err = os.Rename(dir, n.Dir)
	}
	if err != nil {
		return fmt.Errorf("moving the copy to %s: %w", n.Dir, err)
	}
	return syncDir(filepath.Dir(n.Dir))
}

// unpack writes an archive's files durably into a new folder.
func unpack(archive *tar.Reader, dir string) error {
	if err := os.Mkdir(dir, 0o777); err != nil {
		return err
	}
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return syncDir(dir)
		}
		if err != nil {
			return err
		}
		file, err := os.Create(filepath.Join(dir, filepath.Base(header.Name)))
		if err != nil {
			return err
		}
		_, err = io.Copy(file, archive)
		if err = errors.Join(err, file.Sync(), file.Close()); err != nil {
			return err
		}
	}
}

func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

func verify(ctx context.Context, dir string) error {
	store, err := index.Open(dir)
	if err != nil {
		return err
	}
	defer store.Close()
	damage, err := store.Verify(ctx, nil)
	if len(damage) > 0 {
		return fmt.Errorf("the peer's %w: %s: %s", index.ErrCorrupt, filepath.Base(damage[0].File), damage[0].Reason)
	}
	return err
}
