package cpus

import (
	"context"
	"errors"
	"syscall"
	"testing"
)

func niceness(t *testing.T) int {
	inverted, err := syscall.Getpriority(syscall.PRIO_PROCESS, 0)
	if err != nil {
		t.Error(err)
	}
	return 20 - inverted
}

func TestOnlyBackgroundWorkHasALowerPriority(t *testing.T) {
	usual := niceness(t)
	for range 20 {
		b := NewBackground(2)
		var lowered int
		err := b.Run(t.Context(), func() error {
			lowered = niceness(t)
			return syscall.EIO
		})
		b.Close()
		if want := min(usual+lowerBy, 19); lowered != want || !errors.Is(err, syscall.EIO) {
			t.Fatalf("the work ran at niceness %d and gave %v, want %d and its own error", lowered, err, want)
		}
		if now := niceness(t); now != usual {
			t.Fatalf("the caller's niceness went from %d to %d", usual, now)
		}
	}
}

func TestWaitingForABackgroundThreadEndsWithItsContextOrWithClose(t *testing.T) {
	b := NewBackground(1)
	defer b.Close()
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	err := b.Run(t.Context(), func() error {
		return b.Run(cancelled, func() error { return errors.New("two pieces of work ran on one thread") })
	})
	if !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v, want the context's error", err)
	}
	b.Close()
	if err := b.Run(t.Context(), func() error { return nil }); !errors.Is(err, errClosed) {
		t.Fatalf("after Close, got %v", err)
	}
}
