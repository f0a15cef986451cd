//go:build amd64 || arm64 || loong64 || ppc64le || riscv64

package index

import "unsafe"

// Records are little-endian on disk and are used without conversion, and tables are mapped whole.
// The build constraint lists the machines where both work.

// bytesOf views values that hold no pointers as bytes.
func bytesOf[T any](values []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(values))), len(values)*sizeOf[T]())
}

// valuesOf is the inverse of bytesOf. The bytes must be aligned for T.
func valuesOf[T any](data []byte) []T {
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(data))), len(data)/sizeOf[T]())
}

func sizeOf[T any]() int {
	var value T
	return int(unsafe.Sizeof(value))
}
