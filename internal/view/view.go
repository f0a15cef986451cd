//go:build amd64 || arm64 || loong64 || ppc64le || riscv64

// Package view reads memory as another element type, without copying it. Files and GPUs are
// little-endian and their bytes are used as they are, so it builds only where the host is too.
package view

import "unsafe"

// Bytes returns the memory of values, which must hold no pointers.
func Bytes[T any](values []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(values))), len(values)*Size[T]())
}

// As is the inverse of Bytes. The memory must be aligned for T.
func As[T any](memory []byte) []T {
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(memory))), len(memory)/Size[T]())
}

// Size is the number of bytes in a T.
func Size[T any]() int {
	var value T
	return int(unsafe.Sizeof(value))
}
