package cufile

import "structs"

// The structs and constants of cufile.h that this package uses, for 64-bit Linux.
// A test compares them with the real header.

const (
	handleTypeFD = 1
	modeBatch    = 1

	opcodeRead  = 0
	opcodeWrite = 1

	eventWaiting  = 0x01
	eventPending  = 0x02
	eventInvalid  = 0x04
	eventComplete = 0x10

	statusBase = 5000

	// oldPeerToPeerBit is the driver's status flag for P2PDMA from NVMe before libcufile 1.16.
	oldPeerToPeerBit = 11

	// The flags of cuFileDriverGetP2PFlags.
	flagPeerToPeer = 1 << 0
	flagNvidiaFS   = 1 << 1
	flagChipToChip = 1 << 3 // what a Grace processor has in place of P2PDMA
)

// descriptor is CUfileDescr_t.
type descriptor struct {
	_    structs.HostLayout
	kind int32
	_    int32
	fd   int32
	_    int32
	_    uintptr // fs_ops
}

// ioParams is CUfileIOParams_t.
type ioParams struct {
	_            structs.HostLayout
	mode         int32
	base         uintptr
	fileOffset   int64
	bufferOffset int64
	size         int64
	file         uintptr
	opcode       int32
	cookie       uintptr
}

// ioEvent is CUfileIOEvents_t.
type ioEvent struct {
	_      structs.HostLayout
	cookie uintptr
	status int32
	result int64 // unsigned in the header, yet it carries negative errors
}

// driverProps is CUfileDrvProps_t.
type driverProps struct {
	_            structs.HostLayout
	major, minor uint32
	_            [2]uint64
	statusFlags  uint32
	_            [3]uint32
	bounceKiB    uint32 // the size of one GPU bounce buffer
	_            uint32
	maxBatch     uint32
	_            [65]uint32 // one more field, and room for the fields of later versions
}
