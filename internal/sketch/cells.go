package sketch

import (
	"math"
	"slices"

	"github.com/gdsembed/gdsembed/internal/sketch/internal/kernels"
)

const cellRounds = 4

// setCentroids groups centroids into cells by k-means. The number of cells makes choosing a token's
// cells as much work as searching them.
func (b *Codebook) setCentroids(centroids *vectors, workers int) {
	count := centroids.count()
	cells := min(int(math.Sqrt(kernels.Kept*float64(count))), count)
	heads := &vectors{width: centroids.width}
	for cell := range cells {
		heads.copyRow(centroids, cell*count/cells)
	}
	var members [][]int32
	cellOf := make([]uint32, count)
	for range cellRounds {
		inParts(workers, count, func(first, end int) {
			var a assigner
			a.compare(centroids, a.all(centroids)[first:end], heads, 0, heads.count(), func(centroid int32, nearest *keys, lane int) {
				cellOf[centroid] = splitKey(nearest[0][lane]).Centroid
			})
		})
		members = make([][]int32, heads.count())
		for centroid, cell := range cellOf {
			members[cell] = append(members[cell], int32(centroid))
		}
		members = slices.DeleteFunc(members, func(cell []int32) bool { return len(cell) == 0 })
		heads = means(centroids, members)
	}
	b.centroids.allocate(count)
	b.centroids.reset(centroids.width)
	b.heads.reset(centroids.width)
	b.cellEnds = nil
	for cell, all := range members {
		for part := range slices.Chunk(all, maxCellRows) {
			for _, centroid := range part {
				b.centroids.copyRow(centroids, int(centroid))
			}
			b.heads.copyRow(heads, cell)
			b.cellEnds = append(b.cellEnds, uint32(b.Centroids()))
		}
	}
}

// means returns the mean of each group of vectors.
func means(v *vectors, groups [][]int32) *vectors {
	result := &vectors{width: v.width}
	sum, origin := make([]float32, v.width), make([]float32, v.width)
	for _, group := range groups {
		clear(sum)
		for _, i := range group {
			v.addTo(sum, int(i))
		}
		for k := range sum {
			sum[k] /= float32(len(group))
		}
		result.add(sum, origin)
	}
	return result
}
