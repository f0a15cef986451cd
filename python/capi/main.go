// Command capi is the C ABI of gdsembed.h. Build it with -buildmode=c-shared. It converts arguments and
// results, and leaves all else to package gds.
package main

// #include "private.h"
import "C"

func main() {}

//export gds_abi_version
func gds_abi_version() C.int32_t {
	C.keep_bus_errors()
	return C.GDS_ABI_VERSION
}
