package store

import (
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// someoneWaits reports whether a writer is in the queue for the store's lock.
func someoneWaits(t *testing.T, dir string) bool {
	folder, err := os.Open(dir)
	must(t, err)
	defer folder.Close()
	query := unix.Flock_t{Type: unix.F_WRLCK, Len: 1 << 32}
	must(t, unix.FcntlFlock(folder.Fd(), unix.F_OFD_GETLK, &query))
	return query.Type != unix.F_UNLCK
}

func TestASecondCompactionWaitsAndLetsWritersPass(t *testing.T) {
	docs := makeDocs(9, 1, 0)
	dir := newStore(t, testShape, WriteOptions{}, docs)
	second := make(chan error)
	must(t, compact(t.Context(), unsynced, dir, CompactOptions{Order: OrderCluster, Started: func() {
		go func() { second <- compact(t.Context(), unsynced, dir, CompactOptions{}) }()
		wantError(t, compact(t.Context(), unsynced, dir, CompactOptions{Wait: 5 * time.Millisecond}), ErrLocked, dir)
		update(t, dir, nil, 0)
	}}))
	must(t, <-second)
	must(t, contents{}.with(docs, 0).in(t, dir))
	if segments := open(t, dir).Segments(); len(segments) != 1 {
		t.Errorf("%+v", segments)
	}
}
