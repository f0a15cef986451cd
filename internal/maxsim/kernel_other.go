//go:build !amd64 && !arm64

package maxsim

func vectorKernels() []*kernel { return nil }
