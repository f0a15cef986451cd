package importer

import (
	"slices"

	"github.com/gdsembed/gdsembed/index"
)

// Clusters reads one cluster number for each document of the store at dir, in ascending order of
// id, from text, JSON or an array. It returns them in the form that [index.CompactOptions] takes,
// and holds 16 bytes a document.
func Clusters(dir, path string) (func(id int64) (cluster int64, ok bool), error) {
	store, err := index.Open(dir)
	if err != nil {
		return nil, err
	}
	defer store.Close()
	numbers, err := openClusters(path, store.Info().Documents)
	if err != nil {
		return nil, blameInput(err)
	}
	next := pull(numbers)
	defer next.stop()
	var ids, clusters []int64
	for id, err := range store.IDs() {
		if err != nil {
			return nil, err
		}
		if ids, clusters = append(ids, id), append(clusters, next.next()); next.err != nil {
			return nil, blameInput(next.err)
		}
	}
	return func(id int64) (int64, bool) {
		if i, found := slices.BinarySearch(ids, id); found {
			return clusters[i], true
		}
		return 0, false
	}, nil
}
