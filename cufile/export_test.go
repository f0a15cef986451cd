package cufile

import "testing"

// WithoutCancelGrace makes Cancel go straight to libcufile for the rest of a test.
func WithoutCancelGrace(t *testing.T) {
	grace := cancelGrace
	cancelGrace = 0
	t.Cleanup(func() { cancelGrace = grace })
}
