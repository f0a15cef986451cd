package cufile

import "sync"

// A guard keeps a handle from being released while C code may still use it.
// The zero value is closed.
type guard struct {
	mu    sync.Mutex
	open  bool
	users int
}

// enter reports whether the handle is open, and if so keeps it open until leave.
func (g *guard) enter() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.open {
		g.users++
	}
	return g.open
}

func (g *guard) leave() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.users--
}

// close calls release the first time that the handle has no users.
func (g *guard) close(release func() error) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	switch {
	case !g.open:
		return nil
	case g.users > 0:
		return ErrInUse
	}
	g.open = false
	return release()
}
