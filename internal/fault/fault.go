// Package fault lets a test make the calls of one device or transport fail.
package fault

// Hook returns the error that a test wants from the call named op, or nil. Outside tests it is nil.
type Hook func(op string) error

// At asks the hook, if there is one.
func (h Hook) At(op string) error {
	if h == nil {
		return nil
	}
	return h(op)
}

// Attach gives a *device.Device its hook, before the device is used. Package device sets it, which
// keeps the hook out of that package's public API.
var Attach func(device any, hook Hook)
