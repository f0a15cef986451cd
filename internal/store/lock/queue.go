package lock

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/store/vfs"
	"golang.org/x/sys/unix"
)

// NoWait is the patience of a writer that does not wait at all. A patience of 0 has no limit.
const NoWait time.Duration = -1

// Acquire waits for its turn, and then takes the Commit lock.
func Acquire(ctx context.Context, dir *vfs.Dir, patience time.Duration) (l *Lock, err error) {
	ticket, err := queue(ctx, dir, Commit, patience, func() (done bool, err error) {
		l, err = Try(dir, Commit)
		return !errors.Is(err, base.ErrLocked), err
	})
	ticket.Leave()
	return l, err
}

// AcquireIdle takes the Commit lock at a moment when no compaction is running. It lets writers pass
// while it waits for a compaction to end. Later compactions wait until the ticket leaves its queue.
func AcquireIdle(ctx context.Context, dir *vfs.Dir, patience time.Duration) (l *Lock, ticket *Ticket, err error) {
	deadline := time.Now().Add(patience)
	ticket, err = queue(ctx, dir, Compaction, patience, func() (done bool, err error) {
		left := patience
		if patience > 0 {
			left = max(time.Until(deadline), 1)
		}
		if l, err = Acquire(ctx, dir, left); err != nil {
			return true, err
		}
		probe, err := Try(dir, Compaction)
		probe.Unlock()
		if err != nil {
			l.Unlock()
			l = nil
		}
		return !errors.Is(err, base.ErrLocked), err
	})
	return l, ticket, err
}

// queue waits until every earlier waiter for the named lock has left, and then calls try until that
// is done. It polls, because a blocking lock call cannot be cancelled.
func queue(ctx context.Context, dir *vfs.Dir, name string, patience time.Duration, try func() (done bool, err error)) (_ *Ticket, err error) {
	const shortestPause, longestPause = 100 * time.Microsecond, 20 * time.Millisecond
	if patience == 0 {
		var cancel context.CancelFunc
		ctx, cancel = LimitSelfWait(ctx, dir.Path(""), name)
		defer cancel()
	}
	ticket, err := takeTicket(dir, name)
	for start := time.Now(); err == nil; {
		if ticket.isFirst() {
			if done, err := try(); done && err == nil {
				return ticket, nil
			} else if done {
				ticket.Leave()
				return nil, err
			}
		}
		waited := time.Since(start)
		if patience != 0 && waited >= patience {
			err = fmt.Errorf("%w; try again when it has finished", base.ErrLocked)
			break
		}
		select {
		case <-time.After(min(max(waited/16, shortestPause), longestPause)):
		case <-ctx.Done():
			err = ctx.Err()
			if cause := context.Cause(ctx); errors.Is(cause, errSelf) {
				err = cause
			}
		}
	}
	ticket.Leave()
	return nil, err
}

// Ticket is a place in a queue: a shared lock on one byte of the store's folder. Lower bytes go first.
// So a queue needs no file, works on a full disk, and forgets a process that dies. Where the file
// system has no such locks, every ticket is first, and writers take turns in no fixed order.
type Ticket struct {
	folder       *os.File
	first, place int64 // the queue's lowest byte, and the ticket's
}

// queueBytes is the length of each queue's range of bytes.
const queueBytes = 1 << 60

func takeTicket(dir *vfs.Dir, name string) (*Ticket, error) {
	folder, err := dir.Open(".")
	if err != nil {
		return nil, err
	}
	t := &Ticket{folder: folder}
	if name == Compaction {
		t.first = queueBytes
	}
	t.place = t.first
	for {
		taken, found := t.find(t.place, t.first+queueBytes)
		if !found {
			break
		}
		t.place = taken + 1
	}
	t.set(unix.F_RDLCK)
	return t, nil
}

// find returns the place of some other ticket from start up to end.
func (t *Ticket) find(start, end int64) (place int64, found bool) {
	query := unix.Flock_t{Type: unix.F_WRLCK, Start: start, Len: end - start}
	found = start < end && unix.FcntlFlock(t.folder.Fd(), unix.F_OFD_GETLK, &query) == nil && query.Type != unix.F_UNLCK
	return query.Start, found && query.Len == 1 // a longer lock is another program's
}

func (t *Ticket) set(kind int16) {
	_ = unix.FcntlFlock(t.folder.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: kind, Start: t.place, Len: 1}) // see Ticket
}

func (t *Ticket) isFirst() bool {
	_, found := t.find(t.first, t.place)
	return !found
}

// Leave gives up the place, if t is not nil. It unlocks before it closes, since a forked child may hold a copy of the descriptor.
func (t *Ticket) Leave() {
	if t == nil {
		return
	}
	t.set(unix.F_UNLCK)
	t.folder.Close()
}
