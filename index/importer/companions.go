package importer

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/index/importer/internal/tensor"
	"github.com/gdsembed/gdsembed/internal/textio"
)

// A companion is a mask, a list of lengths or a list of ids that was saved with the vectors, and that
// the user did not name. Ignoring it would store padding as tokens, or replace ids by row numbers.
type companion struct {
	location
	label string // the array's name, or the file's name without its extension
	loose bool   // it only lies beside a file that the user named, and may belong to other vectors
}

// inArchive lists the other arrays of the .npz or safetensors files that hold the vectors.
func (m matrices) inArchive(r role) (found []companion) {
	for _, name := range tensor.Names(m.files[0]) {
		if name != m.name {
			found = append(found, companion{location: location{m.files[0] + ":" + name, m.files, name, r.flag}, label: name})
		}
	}
	return found
}

// inFolder lists the series of files, in the vectors' folders, whose names suggest the role.
func (m matrices) inFolder(r role) (found []companion) {
	own, numbers, dirs := map[string]bool{}, map[string]bool{}, map[string]bool{}
	for _, file := range m.files {
		own[filepath.Clean(file)], numbers[lastNumber(file)], dirs[filepath.Dir(file)] = true, true, true
	}
	series := map[string][]string{}
	for dir := range dirs {
		entries, _ := os.ReadDir(dir) // a folder that cannot be listed offers no companions
		for _, entry := range entries {
			if path := filepath.Join(dir, entry.Name()); !entry.IsDir() && !own[path] && r.fit(entry.Name()) < len(r.extensions) {
				series[seriesOf(entry.Name())] = append(series[seriesOf(entry.Name())], path)
			}
		}
	}
	given, _ := cutName(m.path)
	for _, pattern := range slices.Sorted(maps.Keys(series)) {
		files := series[pattern]
		if len(files) > len(m.files) { // the user chose some of the shards
			files = slices.DeleteFunc(files, func(file string) bool { return !numbers[lastNumber(file)] })
		}
		if len(files) > 0 {
			sortShards(files)
			found = append(found, companion{location{files[0], files, "", r.flag}, stem(pattern), !isDir(given)})
		}
	}
	return found
}

func lastNumber(path string) string {
	numbers := append([]string{""}, digits.FindAllString(filepath.Base(path), -1)...)
	return strings.TrimLeft(numbers[len(numbers)-1], "0")
}

// find returns the companion that plays a role, or the zero location.
//
// A companion whose name clearly belongs to the vectors is returned even if its shape does not fit, so that the
// caller can refuse it. With mustFit, it is ignored instead. A companion whose name suggests other data, as
// query_mask does beside doc_embeddings, is ignored if it does not fit, and is refused as ambiguous if it does.
func (m matrices) find(r role, mustFit bool, fits func(companion) bool) (location, error) {
	own := subject(cmp.Or(m.name, stem(m.files[0])))
	var certain, doubtful []companion
	for _, c := range append(m.inArchive(r), m.inFolder(r)...) {
		switch about := subject(c.label); {
		case !r.hint.MatchString(c.label):
		case about == "" && (!c.loose && !mustFit || fits(c)), about == own && fits(c):
			certain = append(certain, c)
		case fits(c):
			doubtful = append(doubtful, c)
		}
	}
	switch {
	case len(certain) > 0:
		// PyLate saves "masks" beside "attention_mask". The former also leaves out punctuation, so it is preferred.
		return certain[max(0, slices.IndexFunc(certain, func(c companion) bool { return !strings.Contains(c.label, "attention") }))].location, nil
	case len(doubtful) > 0:
		return location{}, fmt.Errorf("%s may belong to %s; give it as %s, or else give %[3]s none", doubtful[0].path, m.path, r.flag)
	}
	return location{}, nil
}

// findMask looks for the mask of padded vectors. If the lengths are known, a mask that does not fit is
// ignored.
func (m matrices) findMask(hasLengths bool) (location, error) {
	first := m.shards[0]
	return m.find(maskRole, hasLengths, func(c companion) bool {
		mask, err := statMask(c.files[0], c.name)
		return err != nil || slices.Equal(mask.Shape, first.Shape[:2]) || slices.Equal(mask.Shape, []int64{m.rows, first.Shape[1]})
	})
}

func (m matrices) findLengths() (location, error) {
	return m.find(lengthsRole, false, func(c companion) bool {
		lists, err := openLists(c.location, numbersUnder(lengthsHeading))
		if err != nil {
			return false
		}
		documents, tokens, err := total(wholeNumbers(joinLists(lists), "token count", index.MaxTokens))
		return err == nil && (m.isPadded() && documents == m.rows || !m.isPadded() && !c.loose && tokens == m.rows)
	})
}

// findIDs looks for the documents' ids. It passes over loose files, since a file of ids beside the vectors
// is as often a list to read or to delete.
func (m matrices) findIDs(documents int64) (location, error) {
	var candidates []idCandidate
	places := map[string]location{}
	for _, c := range m.inArchive(idsRole) {
		a, err := tensor.Stat(c.files[0], c.name)
		certain := c.name == "id" || c.name == "ids" || err != nil && textio.IsIDHeading(c.name)
		isList := err == nil && len(a.Shape) == 1 && !a.Type.IsFloat() && (a.Shape[0] == documents || len(c.files) > 1)
		if certain || isList {
			candidates, places[c.label] = append(candidates, idCandidate{c.label, isList && a.Type.IsText()}), c.location
		}
	}
	for _, c := range m.inFolder(idsRole) {
		if name := strings.Trim(c.label, "*-_. "); !c.loose && textio.IsIDHeading(name) && places[name].files == nil {
			candidates, places[name] = append(candidates, idCandidate{name: name}), c.location
		}
	}
	name, err := chooseIDs(candidates)
	if err != nil {
		return location{}, fmt.Errorf("%s: %w; choose with --ids, or give --ids none to count from 0", m.path, err)
	}
	return places[name], nil
}

// locate returns where a part is: at the path that the user gave, or else where find discovers it.
func locate(path string, r role, find func() (location, error)) (location, error) {
	switch path {
	case None:
		return location{}, nil
	case "":
		return find()
	}
	return resolve(path, r)
}
