package cluster

import (
	"cmp"
	"context"
	"fmt"

	"github.com/gdsembed/gdsembed/index"
)

// applied returns the position that the follower has brought the store to.
func (n *Node) applied() index.Position {
	n.stateMu.Lock()
	defer n.stateMu.Unlock()
	return n.position
}

// stored returns the position of the store that is served. It differs from the applied position if an
// operator has put another store, such as a snapshot, in the store's place.
func (n *Node) stored() index.Position {
	e, done := n.host.Engine()
	defer done()
	return e.Info().Store.Position
}

// hasApplied reports whether a read with the given token would not have to wait.
func (n *Node) hasApplied(token string) bool {
	covered, _ := covers(n.applied(), token) // a bad token is reported by the replica that is asked instead
	return covered
}

// read calls answer once the store has the writes of a token. It fails if the store went back in time
// before answer returned, whatever answer found.
func (n *Node) read(ctx context.Context, token string, answer func() error) error {
	for {
		n.stateMu.Lock()
		position, advanced, setbacks, refusal := n.position, n.advanced, n.setbacks, n.refusal()
		n.stateMu.Unlock()
		covered, err := covers(position, token)
		if err := cmp.Or(unavailable(refusal), err); err != nil {
			return err
		}
		if covered {
			err := answer()
			return cmp.Or(unavailable(n.checkStore(setbacks)), err)
		}
		select {
		case <-advanced:
		case <-ctx.Done():
			return fmt.Errorf("waiting for the writes of a token, with the log applied up to %s: %w", tokenOf(position.Log, position.Sequence), ctx.Err())
		}
	}
}

// checkStore fails if the store is behind the applied position, or if the node's count of setbacks is no longer
// the given count. The node is then not ready until the follower has caught up again.
func (n *Node) checkStore(setbacks uint64) error {
	applied := n.applied() // first, since a commit reaches the store before it is counted as applied
	stored := n.stored()
	isBehind := stored != applied && (stored.Log != applied.Log || stored.Sequence <= applied.Sequence)
	n.stateMu.Lock()
	isSame := n.setbacks == setbacks
	n.stateMu.Unlock()
	if isSame && !isBehind {
		return nil
	}
	if isSame {
		n.update(n.setBack)
	}
	return errStoreMoved
}

// setBack records that the store is not where the follower left it. The caller holds stateMu.
func (n *Node) setBack() {
	n.setbacks++
	n.unready, n.outcomes = errStoreMoved, nil
}

// restartAt sets the applied position to the store's position, and returns the count of setbacks.
func (n *Node) restartAt(stored index.Position) (setbacks uint64) {
	n.update(func() {
		if stored != n.position {
			n.setBack()
		}
		n.position, setbacks = stored, n.setbacks
	})
	return setbacks
}
