package sketch

import "github.com/gdsembed/gdsembed/internal/sketch/internal/kernels"

// Row is the place of a document's codes, of its residuals, or of a list.
type Row struct {
	section *ragged
	number  int
}

// EachRow calls do for the numbers from first up to end, until it fails. rowOf says which row do will read, so that
// the row is in the processor's cache by then.
func EachRow(first, end int, rowOf func(i int) Row, do func(i int) error) error {
	// A row's head says where the row lies, so it is fetched twice as far ahead.
	const ahead = 8
	var coming [ahead]Row
	for i := first - 2*ahead; i < end; i++ {
		slot := &coming[(i-first+2*ahead)%ahead]
		if i+ahead >= first && i+ahead < end {
			slot.prefetch()
		}
		if i+2*ahead < end {
			*slot = rowOf(i + 2*ahead)
			slot.prefetchHead()
		}
		if i < first {
			continue
		}
		if err := do(i); err != nil {
			return err
		}
	}
	return nil
}

func (r Row) prefetchHead() {
	kernels.Best.Prefetch(r.section.heads[max(r.number-1, 0)*rowHeadBytes : (r.number+1)*rowHeadBytes])
}

func (r Row) prefetch() {
	const mostBytes = 2048 // the processor foresees the rest by itself
	data, _, _ := r.section.uncheckedRow(r.number)
	kernels.Best.Prefetch(data[:min(len(data), mostBytes)])
}
