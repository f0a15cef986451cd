package cache

import (
	"log/slog"
	"testing"

	"github.com/gdsembed/gdsembed/device"
	"github.com/gdsembed/gdsembed/index"
	dt "github.com/gdsembed/gdsembed/internal/devicetest"
	"github.com/gdsembed/gdsembed/internal/fault"
	"github.com/x448/float16"
)

func TestSyncWaitsForAStepOnACacheThatWasResized(t *testing.T) {
	dt.Each(t, func(t *testing.T, dev *device.Device) {
		waits := 0
		fault.Attach(dev, func(op string) error {
			if op == "wait" {
				waits++
			}
			return nil
		})
		c := NewPool(dev, dev.NewPool(0), slog.New(slog.DiscardHandler)).NewCache()
		c.SetShape(index.Shape{CLS: 8})
		dt.Check(t, c.Resize(1<<20))
		v, ids, slots := c.View(0), []int64{1}, make([]Slot, 1)
		v.Reserve([]Wanted{{ID: 1, Size: 16}}, slots, Always)
		dt.Check(t, v.Overwrite(ids, slots, []index.Document{{CLS: make([]float16.Float16, 8)}}))
		v.Lookup(ids, slots, false)
		dt.Check(t, v.Descend(ids, slots, Gradient{CLS: dt.Upload(t, dev, make([]byte, 32)), BOWRow: func(int) int64 { return 0 }, Rate: 1}))
		v.Close()

		dt.Check(t, c.Resize(0))
		before, waitsBefore := dev.Allocated(), waits
		dt.Check(t, c.Sync())
		if freed := before - dev.Allocated(); freed != 1<<20 || dev.IsGPU() && waits == waitsBefore {
			t.Errorf("Sync freed %d bytes of the old cache, after %d waits", freed, waits-waitsBefore)
		}
		dt.Check(t, c.Close())
	})
}
