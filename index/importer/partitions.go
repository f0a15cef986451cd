package importer

import (
	"net/url"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/gdsembed/gdsembed/index/importer/internal/table"
)

// nullPartition stands for null in the name of a folder.
const nullPartition = "__HIVE_DEFAULT_PARTITION__"

var integerOrBoolean = regexp.MustCompile(`^(0|-?[1-9]\d{0,17}|true|false)$`)

// partitions are the columns that a table with Hive partitions keeps only in the names of its folders, as in
// lang=en/part-0.parquet.
type partitions struct {
	names  []string
	texts  map[*table.File]map[string]string
	isText map[string]bool
}

func (t tables) partitions() partitions {
	p := partitions{texts: map[*table.File]map[string]string{}, isText: map[string]bool{}}
	for _, f := range t {
		p.texts[f] = map[string]string{}
		for dir := filepath.Dir(f.Path); strings.Contains(filepath.Base(dir), "="); dir = filepath.Dir(dir) {
			name, text, _ := strings.Cut(filepath.Base(dir), "=")
			if unescaped, err := url.PathUnescape(text); err == nil {
				text = unescaped
			}
			if find(f, name) != nil {
				continue
			}
			if _, known := p.isText[name]; !known {
				p.names = append(p.names, name)
			}
			p.texts[f][name], p.isText[name] = text, p.isText[name] || text != nullPartition && !integerOrBoolean.MatchString(text)
		}
	}
	return p
}

// value returns what all the rows of a file have in a column.
func (p partitions) value(f *table.File, name string) jsontext.Value {
	switch text, found := p.texts[f][name]; {
	case !found || text == nullPartition:
		return jsontext.Value("null")
	case !p.isText[name]:
		return jsontext.Value(text)
	default:
		quoted, _ := jsontext.AppendQuote(nil, text) // it replaces what is not UTF-8
		return quoted
	}
}
