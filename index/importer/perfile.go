package importer

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gdsembed/gdsembed/index/importer/internal/tensor"
)

// likelyTokens is the most rows that a file can have and still be taken for one document by default. A
// longer file is more likely a shard whose lengths were forgotten.
const likelyTokens = 4096

// asDocument gives a matrix of floats the shape [1, tokens, width], and reports whether a is such a matrix.
func asDocument(a *tensor.Array) bool {
	if len(a.Shape) == 2 {
		a.Shape = slices.Insert(a.Shape, 0, 1)
	}
	return len(a.Shape) == 3 && a.Shape[0] == 1 && a.Type.IsFloat()
}

// openFilePerDocument opens a folder or a pattern whose files each hold one document and are named by its
// id. The documents become padded shards of one row. For any other input, the result has no shards.
func openFilePerDocument(paths Arrays) (matrices, error) {
	forced := paths.Lengths == None
	m := matrices{location: documentFiles(paths.BOW), perFile: true}
	if len(m.files) == 0 || !forced && (paths.Lengths != "" || paths.CLS != "" || looksSharded(m)) {
		return matrices{}, nil
	}
	sortShards(m.files)
	for i, file := range m.files {
		a, err := tensor.Stat(file, m.name)
		if err != nil && i == 0 {
			return matrices{}, nil // reading the files as shards explains the fault
		} else if err != nil {
			return m, err
		}
		likeAShard := len(a.Shape) == 2 && (a.Shape[0] > likelyTokens || len(m.files) == 1)
		if likeAShard && !forced || !asDocument(a) {
			return matrices{}, nil
		}
		if err := m.add(a); err != nil {
			return m, err
		}
	}
	if cmp.Or(paths.IDs, paths.CLS) != "" && !m.isNumbered() {
		return m, fmt.Errorf("%s has a file for each document, and their names are the ids; --ids and --cls need files that are numbered in order", m.path)
	}
	return m, nil
}

// documentFiles lists the arrays that a folder holds or a pattern matches. It returns no files for any other path.
func documentFiles(path string) location {
	l := location{path: path}
	if !exists(path) {
		path, l.name = cutName(path)
	}
	if entries, err := os.ReadDir(path); err == nil {
		for _, entry := range entries {
			if name := entry.Name(); !entry.IsDir() && name[0] != '.' && slices.Contains(tensor.Extensions, strings.ToLower(filepath.Ext(name))) {
				l.files = append(l.files, filepath.Join(path, name))
			}
		}
	} else if !exists(path) {
		l.files, _ = filepath.Glob(path) // resolve reports a bad pattern
	}
	return l
}

// looksSharded reports whether some file is named like a shard, or has token counts with it.
func looksSharded(m matrices) bool {
	counts, err := sidecars(m.files)
	isLengths := func(c companion) bool { return lengthsRole.hint.MatchString(c.label) }
	return counts != nil || err != nil || slices.ContainsFunc(m.files, func(file string) bool { return namesAPart(stem(file)) }) ||
		slices.ContainsFunc(append(m.inArchive(lengthsRole), m.inFolder(lengthsRole)...), isLengths)
}

// isNumbered reports whether the files' names give them an order, which a list of ids can follow.
func (m matrices) isNumbered() bool {
	_, err := inOrder(m.files, false)
	return err == nil
}

// fileNames returns the files' names as ids.
func (m matrices) fileNames() fields {
	names := make([]string, len(m.files))
	for i, file := range m.files {
		names[i] = stem(file)
	}
	return namesAsIDs(m.path, "file", names)
}
