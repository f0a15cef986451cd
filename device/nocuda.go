//go:build !cuda

package device

import "errors"

func openCUDA(int) (driver, error) {
	return nil, errors.New("this program was built without the cuda tag")
}
