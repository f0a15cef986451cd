//go:build !cgo && !cuda

package cufile_test

import (
	"testing"

	"github.com/gdsembed/gdsembed/cufile"
)

func TestUnavailableWithoutCgo(t *testing.T) {
	_, err := cufile.Open(cufile.Options{})
	wantError(t, "Open", err, cufile.ErrUnavailable)
}
