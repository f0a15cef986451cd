package server

import (
	"context"
	"sync"

	"github.com/gdsembed/gdsembed/gds"
)

// servedStore is an open store with everything that serves it: the server's only store, or a collection's.
type servedStore struct {
	// collection is what the front ends call: the router in a cluster, and otherwise local.
	collection limited
	local      localCollection

	*followedStore
	commits    *committer
	committing tasks
}

// openStore opens the store in dir. The receipts of its writes are kept in made.
func (s *Server) openStore(dir string, options gds.Options, made *receipts) (*servedStore, error) {
	followed, err := follow(dir, options)
	if err != nil {
		return nil, err
	}
	store := &servedStore{followedStore: followed, commits: newCommitter(followed, s.options, made), committing: newTasks()}
	store.local = localCollection{followed, store.commits}
	store.collection = limited{Collection: store.local}
	store.committing.start(store.commits.run)
	return store, nil
}

func (s *servedStore) close() error {
	s.committing.stop()
	return s.followedStore.close()
}

// storeOf returns the store that a request is for.
func storeOf(ctx context.Context) *servedStore { return ticketOf(ctx).store }

// tasks are goroutines that stop together.
type tasks struct {
	ctx     context.Context
	cancel  context.CancelFunc
	running *sync.WaitGroup
}

func newTasks() tasks {
	ctx, cancel := context.WithCancel(context.Background())
	return tasks{ctx, cancel, new(sync.WaitGroup)}
}

func (t tasks) start(task func(context.Context)) { t.running.Go(func() { task(t.ctx) }) }

// repeat runs a task every watchEvery.
func (t tasks) repeat(task func(context.Context)) {
	t.start(func(ctx context.Context) { every(ctx, watchEvery, task) })
}

func (t tasks) stop() {
	t.cancel()
	t.running.Wait()
}
