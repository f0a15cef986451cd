package sketch

import (
	"errors"
	"slices"
	"testing"
)

func TestEachRowVisitsItsRangeInOrderUntilAnError(t *testing.T) {
	var section ragged
	for range 40 {
		section.data = append(section.data, 1, 2, 3)
		section.endRow(len(section.data))
	}
	errStop := errors.New("stop")
	for _, c := range []struct{ first, end, failsAt int }{{0, 0, -1}, {0, 1, -1}, {5, 8, -1}, {0, 40, -1}, {39, 40, -1}, {3, 40, 20}} {
		var located, done, want []int
		err := EachRow(c.first, c.end, func(i int) Row {
			located = append(located, i)
			return Row{&section, i}
		}, func(i int) error {
			if done = append(done, i); i == c.failsAt {
				return errStop
			}
			return nil
		})
		for i := c.first; i < c.end && !slices.Contains(want, c.failsAt); i++ {
			want = append(want, i)
		}
		if !slices.Equal(done, want) || errors.Is(err, errStop) != (c.failsAt >= 0) {
			t.Errorf("%+v: did %v, and returned %v", c, done, err)
		}
		if slices.ContainsFunc(located, func(i int) bool { return i < c.first || i >= c.end }) {
			t.Errorf("%+v: asked for the rows %v", c, located)
		}
	}
}
