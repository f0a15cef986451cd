//go:build !amd64

package maxsim

func vectorKernels() []*kernel { return nil }
