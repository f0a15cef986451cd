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

	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/internal/invalid"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nuid"
	"golang.org/x/sys/unix"
)

// realDir returns the folder that a copy replaces. If the store's path is a symbolic link, that is the link's
// target, which need not exist yet.
func (n *Node) realDir() string {
	const mostLinks = 40 // as in the kernel
	dir := n.Dir
	for range mostLinks {
		target, err := os.Readlink(dir)
		parent, parentErr := filepath.EvalSymlinks(filepath.Dir(dir))
		if err != nil || parentErr != nil {
			break
		}
		if dir = filepath.Clean(target); !filepath.IsAbs(target) {
			dir = filepath.Join(parent, target)
		}
	}
	return dir
}

// scratchDir holds copies of the store on their way in or out. It lies beside the store, so that a copy
// can be renamed into place.
func (n *Node) scratchDir() string {
	dir := n.realDir()
	return filepath.Join(filepath.Dir(dir), "."+filepath.Base(dir)+".copies")
}

func (c *Cluster) copySubject(node string) string { return c.subject("copy.%s", node) }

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

// awaitFirstCopy gives a node without a store the store of a ready peer. It waits until there is such a peer.
func (n *Node) awaitFirstCopy(ctx context.Context) error {
	for reported := ""; ; {
		err := n.copyFromPeer(ctx, index.Position{})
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

// replaceStore tries once to replace the store of a replica that is stuck.
func (n *Node) replaceStore() {
	if err := n.copyFromPeer(n.life, n.applied()); err != nil && !errors.Is(err, errNoPeer) {
		n.log.Warn("copying a peer's store", "cause", err)
	}
}

var errNoPeer = errors.New("the shard has no ready replica; its first replica needs a store of its own")

// copyFromPeer copies the store of a ready peer that is past a position. The copy replaces the node's own store.
func (n *Node) copyFromPeer(ctx context.Context, past index.Position) error {
	replicas, err := n.survey()
	if err != nil {
		return err
	}
	rand.Shuffle(len(replicas), func(i, j int) { replicas[i], replicas[j] = replicas[j], replicas[i] }) // so that a damaged peer is not tried for ever
	for _, peer := range replicas {
		if peer.Shards != n.Shard.Count {
			return invalid.Errorf("the cluster %s has %d shards, and this node has %d", n.name, peer.Shards, n.Shard.Count)
		}
		if peer.Shard == n.Shard.Number && peer.Ready && (peer.Position.Log != past.Log || peer.Position.Sequence > past.Sequence) {
			return n.copyFrom(ctx, peer.Node)
		}
	}
	return errNoPeer
}

func (n *Node) copyFrom(ctx context.Context, peer string) error {
	n.log.Info("copying a peer's store", "peer", peer)
	dir, err := n.newScratch()
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	offer, err := n.bus.Request(n.copySubject(peer), nil, natsPatience)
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
	target := n.realDir()
	err = unix.Renameat2(unix.AT_FDCWD, dir, unix.AT_FDCWD, target, unix.RENAME_EXCHANGE)
	if errors.Is(err, unix.ENOENT) {
		err = os.Rename(dir, target)
	}
	if err != nil {
		return fmt.Errorf("moving the copy to %s: %w", target, err)
	}
	return syncDir(filepath.Dir(target))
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
