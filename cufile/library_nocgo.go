//go:build !cgo

package cufile

import "errors"

func load([]string) (library, error) {
	return nil, errors.New("this program was built without cgo; build it with CGO_ENABLED=1")
}
