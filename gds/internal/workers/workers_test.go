package workers

import (
	"errors"
	"sync/atomic"
	"testing"
	"time"
)

func poolOf(t *testing.T, spaces int) *Pool[int] {
	p, err := Start(make([]int, spaces), Config{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(p.Close)
	return p
}

func TestEveryPieceHasEndedWhenEachReturns(t *testing.T) {
	p := poolOf(t, 4)
	for pieces := range 200 {
		runs := make([]int, pieces%20)
		err := Each(t.Context(), p, len(runs), func(piece int) error {
			time.Sleep(time.Duration(piece%3) * 100 * time.Microsecond)
			runs[piece]++
			return nil
		})
		for piece, count := range runs {
			if err != nil || count != 1 {
				t.Fatalf("piece %d of %d ran %d times: %v", piece, len(runs), count, err)
			}
		}
	}
}

func TestAFailureWaitsForThePiecesThatHaveStarted(t *testing.T) {
	errFirst, secondStarted := errors.New("the first piece failed"), make(chan struct{})
	var secondEnded atomic.Bool
	err := Each(t.Context(), poolOf(t, 2), 2, func(piece int) error {
		if piece == 0 {
			<-secondStarted
			return errFirst
		}
		close(secondStarted)
		time.Sleep(20 * time.Millisecond)
		secondEnded.Store(true)
		return nil
	})
	if !errors.Is(err, errFirst) || !secondEnded.Load() {
		t.Errorf("returned %v, and the second piece had ended: %v", err, secondEnded.Load())
	}
}
