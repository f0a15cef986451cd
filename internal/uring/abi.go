package uring

// The parts of Linux's io_uring interface that a ring of reads needs.

const (
	setupCQSize       = 1 << 3
	setupSubmitAll    = 1 << 7
	setupCoopTaskrun  = 1 << 8
	setupSingleIssuer = 1 << 12
	setupDeferTaskrun = 1 << 13

	featureExtArg = 1 << 8 // Linux 5.11; implies that both rings share one mapping

	enterGetEvents = 1 << 0
	enterExtArg    = 1 << 3

	registerBuffers    = 0
	unregisterBuffers  = 1
	registerMaxWorkers = 19

	opReadFixed = 4
	opRead      = 22

	offsetRings   = 0
	offsetEntries = 0x10000000
)

type params struct {
	sqEntries, cqEntries, flags uint32
	_                           [2]uint32
	features                    uint32
	_                           [4]uint32
	sq                          struct {
		head, tail uint32
		_          [4]uint32
		array      uint32
		_          [3]uint32
	}
	cq struct {
		head, tail uint32
		_          [3]uint32
		entries    uint32
		_          [4]uint32
	}
}

type submission struct {
	opcode  uint8
	_       [3]uint8
	fd      int32
	offset  uint64
	address uint64
	size    uint32
	_       uint32
	tag     uint64
	_       [3]uint64 // starts with the registered buffer's number, which is 0
}

type completion struct {
	tag    uint64
	result int32
	_      uint32
}

type waitArgument struct {
	_       [2]uint64
	timeout uint64
}
