//go:build !amd64 && !arm64

package half

import "github.com/x448/float16"

func widenVectors([]float32, []byte) int { return 0 }

func narrowVectors([]float16.Float16, []float32) int { return 0 }
