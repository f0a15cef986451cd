package importer

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/gdsembed/gdsembed/index/importer/internal/foreign"
	"github.com/gdsembed/gdsembed/index/importer/internal/tensor"
)

// role says which files of a folder can serve as one part of a source.
type role struct {
	flag       string         // names the part on the command line
	extensions []string       // best first
	hint       *regexp.Regexp // in the name of a file that is meant for this role
}

var (
	listExtensions = []string{".json", ".txt", ".tsv", ".csv", ".npy", ".npz", ".safetensors", ".jsonl"}

	clsRole     = role{"--cls", tensor.Extensions, word(`cls`)}
	bowRole     = role{"--bow", tensor.Extensions, word(`bow`)}
	lengthsRole = role{"--lengths", listExtensions, word(`(doc)?len(s|gths?)?`)}
	idsRole     = role{"--ids", listExtensions, word(`(doc|p|q)?ids?`)}
	clusterRole = role{"--clusters", listExtensions, word(`clusters?`)}
	maskRole    = role{"--mask", tensor.Extensions, word(`masks?`)}

	hintedRoles = []role{clsRole, bowRole, lengthsRole, idsRole, clusterRole, maskRole}

	digits = regexp.MustCompile(`\d+`)
	ofAll  = regexp.MustCompile(`(\d+)[-_]of[-_](\d+)`)
	uuid   = regexp.MustCompile(`[[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}|[[:xdigit:]]{16,}`)
)

func word(pattern string) *regexp.Regexp {
	return regexp.MustCompile(`(?i)(^|[^a-z])(` + pattern + `)([^a-z]|$)`)
}

// location is where one part of a source is. It has no files if the part is absent.
type location struct {
	path  string   // for messages
	files []string // in order
	name  string   // of the array within each file
	// foundFor is set if the importer found the part by itself. It is the flag that overrides that choice.
	foundFor string
}

// explain extends an error about a part that the importer found by itself. It adds how to leave that part
// out.
func (l location) explain(err error) error {
	if err == nil || l.foundFor == "" {
		return err
	}
	return fmt.Errorf("%w; %s was found with the vectors, and %s none leaves it out", err, l.path, l.foundFor)
}

// resolve expands a file, a folder or a pattern, which may end in :NAME.
func resolve(given string, r role) (location, error) {
	var files []string
	path, name := given, ""
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		path, name = cutName(path)
	}
	info, err := os.Stat(path)
	switch {
	case err != nil && strings.Contains(path, "*"):
		if files, err = filepath.Glob(path); len(files) == 0 {
			return location{}, cmp.Or(err, fmt.Errorf("no file matches %s", path))
		}
		files, err = inOrder(files, false)
	case err != nil:
	case info.IsDir():
		if files, err = r.series(path); err == nil {
			files, err = inOrder(files, true)
		}
		if advice := foreign.Explain(path); err != nil && advice != nil {
			err = fmt.Errorf("%s: %w", path, advice)
		}
	case info.Mode().IsRegular():
		files = []string{path}
	default:
		err = errNotAFile(path)
	}
	return location{path: given, files: files, name: name}, err
}

func errNotAFile(path string) error {
	return fmt.Errorf("%s is a pipe or a device; save it as a file, since it is read more than once", path)
}

// cutName splits FILE:NAME. Either side may contain colons itself.
func cutName(path string) (file, name string) {
	for i := strings.LastIndex(path, ":"); i > 0; i = strings.LastIndex(path[:i], ":") {
		if _, err := os.Stat(path[:i]); err == nil || strings.Contains(path[:i], "*") {
			return path[:i], path[i+1:]
		}
	}
	return path, ""
}

// series picks from a folder the files whose names differ only in numbers.
func (r role) series(dir string) ([]string, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	series := map[string][]string{}
	best := unfit
	for _, entry := range entries {
		fit := r.fit(entry.Name())
		if entry.IsDir() || fit == unfit || fit > best {
			continue
		}
		if fit < best {
			best = fit
			clear(series)
		}
		pattern := seriesOf(entry.Name())
		series[pattern] = append(series[pattern], filepath.Join(dir, entry.Name()))
	}
	patterns := slices.Sorted(maps.Keys(series))
	switch len(patterns) {
	case 0:
		return nil, fmt.Errorf("%s holds no shards for this part; expected files like 0%s, 1%[2]s", dir, r.extensions[0])
	case 1:
		return series[patterns[0]], nil
	}
	return nil, errSeries(dir, patterns)
}

// seriesOf returns a pattern for the names that differ from name only in their numbers.
func seriesOf(name string) string {
	return digits.ReplaceAllString(uuid.ReplaceAllString(name, "*"), "*")
}

func errSeries(dir string, patterns []string) error {
	return fmt.Errorf("%s holds more than one series of files, such as %s and %s; choose one with a quoted pattern like %s",
		dir, patterns[0], patterns[1], shellWord(filepath.Join(dir, patterns[0])))
}

const unfit = 1 << 10

// fit ranks a file for the role, lowest first.
func (r role) fit(name string) int {
	extension := slices.Index(r.extensions, strings.ToLower(filepath.Ext(name)))
	switch {
	case extension < 0 || name[0] == '.':
		return unfit
	case r.hint.MatchString(name):
		return extension
	case strings.Contains(name, "metadata"), slices.ContainsFunc(hintedRoles, func(o role) bool { return o.hint.MatchString(name) }):
		return unfit
	}
	return len(r.extensions) + extension
}

var errMissing = errors.New("is missing")

// inOrder sorts shards by number and looks for gaps. A whole folder must also
// begin at 0 or 1, and end where names like "3-of-8" say.
func inOrder(files []string, whole bool) ([]string, error) {
	numbers := sortShards(files)
	first, last := files[0], files[len(files)-1]
	for i, file := range files[1:] {
		switch before := files[i]; {
		case numbers[file] == numbers[before]:
			return nil, fmt.Errorf("%s and %s do not differ in their shard number; number the shards 0, 1, 2 and so on", before, file)
		case numbers[file] != numbers[before]+1:
			return nil, fmt.Errorf("shard %d %w between %s and %s", numbers[before]+1, errMissing, before, file)
		}
	}
	if !whole {
		return files, nil
	}
	if numbers[first] > 1 {
		return nil, fmt.Errorf("shards are missing before %s; expected numbers from 0 or 1 (a pattern with * takes part of a series)", first)
	}
	if m := ofAll.FindStringSubmatch(filepath.Base(last)); m != nil {
		if total, _ := strconv.Atoi(m[2]); total != len(files) {
			return nil, fmt.Errorf("a shard is missing: found %d, from %s to %s; expected %d", len(files), first, filepath.Base(last), total)
		}
	}
	return files, nil
}

// sortShards sorts files by their shard numbers, and returns the numbers.
func sortShards(files []string) map[string]int64 {
	numbers := shardNumbers(files)
	slices.SortStableFunc(files, func(a, b string) int { return cmp.Compare(numbers[a], numbers[b]) })
	return numbers
}

// shardNumbers reads from each name the first number in which the names differ,
// so that "fp16" or "v2" is not taken for a shard number.
func shardNumbers(files []string) map[string]int64 {
	runs := make([][]string, len(files))
	for i, file := range files {
		runs[i] = digits.FindAllString(uuid.ReplaceAllString(file, ""), -1)
	}
	numbers := map[string]int64{}
	for k := range runs[0] {
		if !slices.ContainsFunc(runs, func(r []string) bool { return k < len(r) && r[k] != runs[0][k] }) {
			continue
		}
		for i, file := range files {
			if k < len(runs[i]) {
				numbers[file], _ = strconv.ParseInt(runs[i][k], 10, 64)
			}
		}
		break
	}
	return numbers
}

// sidecars finds the lengths that lie beside BOW shards: N.json as ESPN writes
// them, or doclens.N.json as ColBERT does. It returns nil if no shard has any.
func sidecars(shards []string) ([]string, error) {
	var found []string
	var missing string
	numbers := shardNumbers(shards)
	for _, shard := range shards {
		names := []string{strings.TrimSuffix(shard, filepath.Ext(shard)) + ".json"}
		if number, numbered := numbers[shard]; numbered {
			names = append(names, doclens(shard, strconv.FormatInt(number, 10)))
		} else if number := digits.FindString(stem(shard)); number != "" {
			names = append(names, doclens(shard, number))
		}
		if i := slices.IndexFunc(names, exists); i >= 0 {
			found = append(found, names[i])
		} else if missing == "" {
			missing = names[0]
		}
	}
	if found != nil && missing != "" {
		return nil, fmt.Errorf("%s is missing; other shards have their token counts beside them, such as %s", missing, found[0])
	}
	return found, nil
}

func doclens(shard, number string) string {
	return filepath.Join(filepath.Dir(shard), "doclens."+number+".json")
}

// stem returns a file's name without its folder and extension.
func stem(path string) string { return strings.TrimSuffix(filepath.Base(path), filepath.Ext(path)) }

func isDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
