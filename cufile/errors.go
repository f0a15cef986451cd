package cufile

import (
	"errors"
	"fmt"
	"os"
	"syscall"
)

var (
	// ErrUnavailable is returned, with the cause, when Open finds no libcufile,
	// no such GPU, or a driver that does not start.
	ErrUnavailable = errors.New("cuFile is unavailable")

	// ErrClosed is returned when a Driver, File, Buffer or Batch is used after Close.
	ErrClosed = errors.New("cuFile handle is closed")

	// ErrInUse is returned by Close on a File or Buffer with transfers in flight,
	// and on a Driver with open files, buffers or batches. The handle stays open.
	ErrInUse = errors.New("cuFile handle is in use")
)

// Status is a libcufile error code. Match a status with [errors.Is].
type Status int

// The statuses that a caller can act on. Others keep their number from cufile.h.
const (
	StatusDriverNotInitialized Status = 5001 // nvidia-fs is absent and compatibility mode is off
	StatusPlatformUnsupported  Status = 5007 // this machine cannot do GPUDirect Storage
	StatusIOUnsupported        Status = 5008 // nor can this filesystem
	StatusDeviceUnsupported    Status = 5009 // nor can this GPU
	StatusCUDA                 Status = 5011 // a CUDA call failed; see Error.CUDA
	StatusInvalidPointer       Status = 5012 // the address is not CUDA's
	StatusPointerRange         Status = 5014 // the range passes the end of its allocation
	StatusMappingSize          Status = 5016 // the buffer is too large to register
	StatusInvalidFileType      Status = 5018 // the file is not a regular one
	StatusInvalidOpenFlag      Status = 5019 // the file was opened with a flag such as O_APPEND
	StatusInvalidValue         Status = 5022 // an argument is wrong, or out of bounds
	StatusBufferRegistered     Status = 5023 // the buffer is registered already
	StatusPermissionDenied     Status = 5025 // the driver or the file may not be opened
	StatusFileNotRegistered    Status = 5027 // libcufile cannot identify the file's disk
	StatusInternal             Status = 5030 // libcufile's log has the cause
	StatusDriverSetup          Status = 5033 // the driver did not start
	StatusSubmitFailed         Status = 5035 // a batch was refused, though some of its requests may have started
	StatusPinningFailed        Status = 5036 // the GPU has no BAR1 space left
	StatusIO                   Status = 5044 // a transfer failed with no more exact cause

	statusDriverAlreadyOpen Status = 5026
	// cufile.h marks every status from firstTryAgain to lastTryAgain as "retry later".
	firstTryAgain Status = 5039
	lastTryAgain  Status = 5043
)

var statusText = map[Status]string{
	StatusDriverNotInitialized: "nvidia-fs is not loaded; load it, or set allow_compat_mode in cufile.json",
	StatusPlatformUnsupported:  "this machine does not support GPUDirect Storage",
	StatusIOUnsupported:        "this filesystem does not support GPUDirect Storage",
	StatusDeviceUnsupported:    "this GPU does not support GPUDirect Storage",
	StatusCUDA:                 "the CUDA driver failed",
	StatusInvalidPointer:       "not a valid device pointer",
	StatusPointerRange:         "the range passes the end of its allocation",
	StatusMappingSize:          "too large to register; use a smaller or an unregistered buffer",
	StatusInvalidFileType:      "not a regular file",
	StatusInvalidOpenFlag:      "the file was opened with unsupported flags",
	StatusInvalidValue:         "invalid argument",
	StatusBufferRegistered:     "the buffer is already registered",
	StatusPermissionDenied:     "permission denied",
	StatusFileNotRegistered:    "libcufile cannot identify the file's disk; it needs udev (in a container, mount /run/udev) and a filesystem on a disk, not tmpfs",
	StatusDriverSetup:          "the driver did not start",
	StatusSubmitFailed:         "the batch could not be submitted",
	StatusPinningFailed:        "GPU memory could not be pinned; use a smaller or an unregistered buffer",
	StatusIO:                   "the transfer failed",
}

func (s Status) Error() string {
	text, ok := statusText[s]
	if !ok {
		text = "libcufile failed; set CUFILE_LOGFILE_PATH to log the cause"
	}
	return fmt.Sprintf("%s (status %d)", text, int(s))
}

// Is makes the statuses that mean "try again" match [syscall.EAGAIN].
func (s Status) Is(target error) bool {
	return target == syscall.EAGAIN && s >= firstTryAgain && s <= lastTryAgain
}

// Error is a failed libcufile or CUDA call. A transfer that the operating system
// fails is an [os.SyscallError] instead.
type Error struct {
	Op   string // the C function
	Code Status
	CUDA int // the CUresult when Code is StatusCUDA, else 0
}

func (e *Error) Error() string {
	if e.CUDA != 0 {
		return fmt.Sprintf("%s: %v with CUDA error %d", e.Op, e.Code, e.CUDA)
	}
	return fmt.Sprintf("%s: %v", e.Op, e.Code)
}

// Unwrap returns e.Code.
func (e *Error) Unwrap() error { return e.Code }

// transferError explains a transfer's failure, whose code is a Status or an errno.
func transferError(op string, code int64) error {
	if code > statusBase {
		return &Error{Op: op, Code: Status(code)}
	}
	return os.NewSyscallError(op, syscall.Errno(code))
}

// invalid reports an argument that is refused before libcufile sees it.
func invalid(format string, args ...any) error {
	return fmt.Errorf("cuFile: %s: %w", fmt.Sprintf(format, args...), StatusInvalidValue)
}
