package bench

import (
	"fmt"
	"math"

	"github.com/dustin/go-humanize"
	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/plotutil"
	"gonum.org/v1/plot/vg"
)

// Chart draws latency against throughput, in the format of path's extension. Each store, transport
// and k is a line through its concurrencies, and each store and k has a dashed line for its floor.
// For a search it draws recall against latency, with lines through the recalls or shortlists.
func Chart(path string, results []*Result) error {
	p, search := plot.New(), results[0].Op == Search
	p.Title.Text = fmt.Sprintf("%s on %s (%s)", results[0].Op, results[0].Device, results[0].Model)
	p.X.Label.Text, p.Y.Label.Text = "documents a second", "median latency, ms"
	p.Legend.Top, p.Legend.Left = true, true
	p.Legend.XOffs, p.Legend.YOffs, p.Legend.Padding = vg.Points(8), vg.Points(-12), vg.Points(3)
	logarithmic := []*plot.Axis{&p.X, &p.Y}
	if search {
		p.X.Label.Text, p.Y.Label.Text = "median latency, ms", fmt.Sprintf("recall of the exact top %d", results[0].Top)
		p.Legend.Top, p.Legend.Left, p.Legend.XOffs, p.Legend.YOffs = false, false, -p.Legend.XOffs, -p.Legend.YOffs
		logarithmic = logarithmic[:1]
	}
	p.Add(plotter.NewGrid())

	// A workload gives a line its marks, and a way of reading gives it its colour.
	type line struct{ workload, way string }
	var lines []line
	points := map[line]plotter.XYs{}
	add := func(r *Result, way string, throughput, latency float64) {
		l, point := line{fmt.Sprintf("%s, k %d", r.Path, r.K), way}, plotter.XY{X: max(throughput, 1), Y: max(latency, 1e-3)}
		if search {
			l.workload, point = fmt.Sprintf("%s, concurrency %d", r.Path, r.Concurrency), plotter.XY{X: point.Y, Y: *r.Recall}
		}
		if points[l] == nil {
			lines = append(lines, l)
		}
		points[l] = append(points[l], point)
	}
	for _, r := range results {
		if r.Floor != nil && r.IO == results[0].IO {
			add(r, "floor", r.Floor.DocumentsPerSecond, r.Floor.P50)
		}
		add(r, r.IO+map[bool]string{true: " (compatibility mode)"}[r.CompatibilityMode], r.DocumentsPerSecond, r.P50)
	}
	workloads, ways := map[string]int{}, map[string]int{}
	for _, l := range lines {
		stroke, marks, err := plotter.NewLinePoints(points[l])
		if err != nil {
			return err
		}
		stroke.Color = plotutil.DarkColors[number(ways, l.way)%len(plotutil.DarkColors)]
		marks.Color, marks.Shape, marks.Radius = stroke.Color, plotutil.Shape(number(workloads, l.workload)), vg.Points(3.5)
		if l.way == "floor" {
			stroke.Dashes = plotutil.Dashes(1)
		}
		p.Add(stroke, marks)
		p.Legend.Add(l.workload+", "+l.way, stroke, marks)
	}
	for _, axis := range logarithmic {
		axis.Scale, axis.Tick.Marker = plot.LogScale{}, plot.TickerFunc(roundTicks)
		axis.Min, axis.Max = max(axis.Min/1.5, 1e-4), axis.Max*1.5
	}
	return p.Save(26*vg.Centimeter, 15*vg.Centimeter, path)
}

// number gives each key the next number, the first time that it is seen.
func number(numbers map[string]int, key string) int {
	if _, seen := numbers[key]; !seen {
		numbers[key] = len(numbers)
	}
	return numbers[key]
}

// roundTicks marks 1, 2 and 5 times each power of ten.
func roundTicks(low, high float64) (ticks []plot.Tick) {
	for power := math.Pow(10, math.Floor(math.Log10(low))); power <= high; power *= 10 {
		for _, value := range []float64{power, 2 * power, 5 * power} {
			if low <= value && value <= high {
				ticks = append(ticks, plot.Tick{Value: value, Label: humanize.Commaf(math.Round(value*1e6) / 1e6)})
			}
		}
	}
	return ticks
}
