//go:build !cgo

package cufiletest

// Install skips the test before any of these methods can be reached.
const haveCgo = false

type library struct{}

func (library) load(string) error { return nil }
func (library) set(Faults)        {}
func (library) counts() Counts    { return Counts{} }
func (library) restart()          {}
