package importer

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gdsembed/gdsembed/index/importer/internal/foreign"
	"github.com/gdsembed/gdsembed/index/importer/internal/table"
)

// tableFormat is Parquet or Arrow.
type tableFormat struct {
	extensions, magics []string
	stat               func(path string) (*table.File, error)
}

var (
	parquetFormat = tableFormat{[]string{".parquet", ".pq"}, []string{table.ParquetMagic}, table.StatParquet}
	arrowFormat   = tableFormat{[]string{".arrow", ".arrows", ".feather", ".ipc"}, []string{table.ArrowFileMagic, table.ArrowStreamMagic}, table.StatArrow}
)

func (f tableFormat) hasMagic(path string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	start, _ := io.ReadAll(io.LimitReader(file, 8)) // a failure gives no magic
	return slices.ContainsFunc(f.magics, func(magic string) bool { return strings.HasPrefix(string(start), magic) })
}

func (f tableFormat) open(path string) (*table.File, error) {
	file, err := f.stat(path)
	if advice := foreign.Explain(path); err != nil && advice != nil && !f.hasMagic(path) {
		err = fmt.Errorf("%s: %w", path, advice)
	}
	return file, err
}

func (f tableFormat) openAll(files tableFiles) (t tables, err error) {
	t = make(tables, len(files.paths))
	for i := 0; i < len(t) && err == nil; i++ {
		t[i], err = f.open(files.paths[i])
	}
	return t, err
}

// tableFiles are the files of a table.
type tableFiles struct {
	paths []string
	// disorder says why the files' names give them no order. The order matters if rows have no ids.
	disorder error
}

func (f tableFormat) files(path string) (tableFiles, error) {
	info, err := os.Stat(path)
	switch file, name := cutName(path); {
	case err == nil && info.IsDir():
		return f.folder(path)
	case err == nil && info.Mode().IsRegular():
		return tableFiles{paths: []string{path}}, nil
	case err == nil:
		return tableFiles{}, errNotAFile(path)
	case name != "":
		return tableFiles{}, fmt.Errorf("%s: columns are not chosen with :NAME; give each as an option", file)
	case !strings.Contains(path, "*"):
		return tableFiles{}, err
	}
	paths, err := filepath.Glob(path)
	if len(paths) == 0 {
		return tableFiles{}, cmp.Or(err, fmt.Errorf("no file matches %s", path))
	}
	_, err = inOrder(paths, false)
	return withOrder(paths, err)
}

func (f tableFormat) folder(dir string) (tableFiles, error) {
	if saved := savedDataset(dir); len(saved) > 0 {
		return tableFiles{paths: saved}, nil
	}
	paths, err := f.walk(dir)
	if err != nil {
		return tableFiles{}, err
	}
	advice := foreign.Explain(dir)
	if len(paths) == 0 {
		return tableFiles{}, fmt.Errorf("%s: %w", dir, cmp.Or(advice, fmt.Errorf("it holds no %s files; to read its subfolders, give one of them, or a quoted pattern with *", f.extensions[0])))
	}
	series := map[string]bool{}
	for _, path := range paths {
		series[seriesOf(filepath.Base(path))] = true
	}
	_, disorder := inOrder(paths, true)
	if len(series) > 1 {
		disorder = errSeries(dir, slices.Sorted(maps.Keys(series)))
	}
	// Only the files of a Delta table's first commit are sure to hold no deleted rows.
	deltaLog := filepath.Join(dir, "_delta_log")
	switch {
	case exists(deltaLog) && (disorder != nil || exists(filepath.Join(deltaLog, "00000000000000000001.json"))):
		return tableFiles{}, fmt.Errorf("%s: %w", dir, advice)
	case slices.ContainsFunc(paths, func(path string) bool { return ofAll.MatchString(filepath.Base(path)) }):
		return tableFiles{paths: paths}, disorder // names like 2-of-8 say which files there must be
	}
	return withOrder(paths, disorder)
}

// withOrder refuses a gap in files that are numbered from 0 or 1, since a file is probably lost. But Spark
// writes no file for an empty partition, and marks a whole folder with _SUCCESS.
func withOrder(paths []string, disorder error) (tableFiles, error) {
	if errors.Is(disorder, errMissing) && shardNumbers(paths)[paths[0]] <= 1 && !exists(filepath.Join(filepath.Dir(paths[0]), "_SUCCESS")) {
		return tableFiles{}, fmt.Errorf("%w; if no file is lost, put an empty file called _SUCCESS beside them", disorder)
	}
	return tableFiles{paths, disorder}, nil
}

// walk lists a folder's tables, and the tables of its Hive partitions, which are called like "lang=en".
func (f tableFormat) walk(dir string) (paths []string, err error) {
	err = fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		path, extension := filepath.Join(dir, name), strings.ToLower(filepath.Ext(name))
		switch {
		case err != nil || name == ".":
		case entry.IsDir() && !strings.Contains(entry.Name(), "="):
			return fs.SkipDir
		case entry.IsDir() || entry.Name()[0] == '.':
		case slices.Contains(f.extensions, extension), extension == "" && entry.Name()[0] != '_' && entry.Type().IsRegular() && f.hasMagic(path):
			paths = append(paths, path)
		}
		return err
	})
	return paths, err
}

// savedDataset returns the files of a folder from save_to_disk, which may also hold cached results.
// It also takes the folder of a DatasetDict that has only one split.
func savedDataset(dir string) (paths []string) {
	var dict struct{ Splits []string }
	if text, err := os.ReadFile(filepath.Join(dir, "dataset_dict.json")); err == nil && json.Unmarshal(text, &dict) == nil && len(dict.Splits) == 1 {
		dir = filepath.Join(dir, dict.Splits[0])
	}
	var state struct {
		Files []struct{ Filename string } `json:"_data_files"`
	}
	if text, err := os.ReadFile(filepath.Join(dir, "state.json")); err != nil || json.Unmarshal(text, &state) != nil {
		return nil
	}
	for _, file := range state.Files {
		paths = append(paths, filepath.Join(dir, file.Filename))
	}
	return paths
}
