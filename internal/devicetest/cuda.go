//go:build cuda

package devicetest

func init() { Specs = append(Specs, "cuda:0") }
