package maxsim

func vectorKernels() []*kernel { return nil }
