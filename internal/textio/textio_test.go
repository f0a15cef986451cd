package textio

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/gdsembed/gdsembed/internal/seq"
)

func write(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "list.txt")
	if strings.HasPrefix(content, "[") || strings.HasPrefix(content, "{") {
		path += ".json"
	}
	if err := os.WriteFile(path, []byte(content), 0o644); err != nil {
		t.Fatal(err)
	}
	return path
}

// table checks what read makes of each content. A want that begins with "!" is
// part of an error.
func table(t *testing.T, cases map[string]string, read func(path string) (string, error)) {
	t.Helper()
	for content, want := range cases {
		got, err := read(write(t, content))
		if part, bad := strings.CutPrefix(want, "!"); bad {
			if err == nil || !strings.Contains(err.Error(), part) || !strings.Contains(err.Error(), "list.txt") {
				t.Errorf("%.80q: got %q, %v; want an error with the file and %q", content, got, err, part)
			}
		} else if err != nil || got != want {
			t.Errorf("%.80q: got %q, %v; want %q", content, got, err, want)
		}
	}
}

func join(fields iter.Seq2[Field, error], err error) (string, error) {
	if err != nil {
		return "", err
	}
	var texts []string
	err = seq.Each(fields, func(f Field) error {
		texts = append(texts, f.Text)
		return nil
	})
	return strings.Join(texts, "|"), err
}

var wide, _ = unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String("id\r\n7\r\né\r\n")

var idCases = map[string]string{
	"":                                   "",
	"7\n3\n":                             "7|3",
	"\ufeff7\r\n\r\n 3 \t\r\n":           "7|3",
	"My id list\n\"\"\nid\n7\n3":         "7|3",
	"Report,\nid,title\n7,a\n3,b":        "7|3",
	"```csv\nid\n7\n```":                 "7",
	"a\nid\nb":                           "a|id|b",
	"7\n\nid\n3":                         "7|id|3",
	"0\n3\n":                             "0|3",
	"sep=;\nn;id\n0;7\n1;3":              "7|3",
	"7\r3\r":                             "7|3",
	wide:                                 "7|é",
	"# made today\n7\n3":                 "7|3",
	"DocID\n7\n3":                        "7|3",
	"\"doc_id\"\n\"7\"\n\"a \"\"b\"\"\"": `7|a "b"`,
	"7,,\n3,,\n,,\n":                     "7|3",
	"id;\n7;\n3;\n":                      "7|3",
	",_id,text\n0,7,\"a, b\"\n1,3,c":     "7|3",
	"row\tpid\n0\t7\n1\t3":               "7|3",
	"n;Doc ID\n0;\"a;b\"\n1;c":           "a;b|c",
	"docno title\n7 a b\n3 c":            "7|3",
	"id\nNew York\nRome":                 "New York|Rome",
	"Paris,_Texas\n\"Heroes\"_(song)":    `Paris,_Texas|"Heroes"_(song)`,
	"word\n7\n3":                         "word|7|3",
	"0704.0001\n007":                     "0704.0001|007",
	"a.pdf\nprice list.pdf#3":            "a.pdf|price list.pdf#3",
	"id,text\n7,\"a\nb\"\n3,c":           "7|3",
	"id\ttext\n7\t\"a\nb\"\n3\tc":        "7|3",
	`{"_id": "\u00e9", "n": 1}` + "\r\n\r\n" + `{"_id": 7}`: "é|7",
	`[{"docid": "a"}, {"docid": "b"}]`:                      "a|b",
	`[7, "a b", 9007199254740993]`:                          "7|a b|9007199254740993",

	"0\t7\n1\t3":                    "!line 1: \"0\\t7\" has several columns",
	"7,a\n3,b":                      "!several columns",
	"7,3,9":                         "!several columns",
	"7\n3 9":                        "!line 2",
	"qid,docid\n1,7":                "!more than one column",
	"n,id\n0,7\n1":                  "!line 3: the header calls for column 2",
	"n,id\n0,7\n1,":                 "!line 3: \"\" is not an id",
	"id,text\n7,\"a\nb\n3,c":        "!line 2: a quoted cell runs on",
	"id\ttext\n7\t\"a\n3\tb\"":      "!line 2: a quoted cell runs on",
	"7 a\n3 b":                      "!several columns",
	`{"qid": 1, "docid": 7}`:        "!objects with one key",
	"7.0\n3.0":                      "!formatted number",
	"7\n1.23457E+11":                "!line 2: the id",
	"7\n1,234":                      "!formatted number",
	"7\ncaf\xe9":                    "!line 2: not readable as text",
	"7\x00\n\x003\x00":              "!control characters",
	`[7, null]`:                     "!row 1",
	`[7, 3`:                         "!truncated",
	strings.Repeat("x", maxLine+10): "!line 1: longer than 16 MiB",
}

func TestReadIDs(t *testing.T) {
	table(t, idCases, func(path string) (string, error) {
		ids, err := ReadIDs(path)
		return strings.Join(ids, "|"), err
	})
}

func TestCountSettlesHeaders(t *testing.T) {
	table(t, map[string]string{
		"key\n7\n3\n9":    "7|3|9",
		"key\nD7\nD3\nD9": "D7|D3|D9",
		"key\nD7\nD3":     "key|D7|D3",
		"key\n7\n3":       `!line 1: "key" looks like a header`,
		"0\na\nb\nc":      "a|b|c",
		// These keep a wrong count, for the caller to refuse.
		"id\n7\n3":       "7|3",
		"0\n7\n0\n9":     "7|0|9",
		"0\n7\n3\n9":     "0|7|3|9",
		"a\nb\nc\nd":     "a|b|c|d",
		"id\nx\n7\n3\n9": "x|7|3|9",
	}, func(path string) (string, error) { return join(IDs(path, 3)) })
}

func isLength(heading string) bool { return heading == "length" }

var numberCases = map[string]string{
	"Lengths\nid,length\na,1":     "1",
	"Lengths\nname,size\na,1":     "!header must name the column",
	"3\n0\n":                      "3|0",
	"length\r\n3\r\n0\r\n":        "3|0",
	"3, 0":                        "3|0",
	" [3, 0]":                     "3|0",
	"\"3\";\n\"0\";":              "3|0",
	"[3,\n 0.0]\n":                "3|0.0",
	"id;length\na;3\nb;0":         "3|0",
	`{"length": 3} {"length": 0}`: "3|0",
	"nan\n3":                      "nan|3",
	"0,3\n1,0":                    "!line 2: the file has both rows and columns",
	`{"a": 3}`:                    "!expected a JSON array",
	"[[3], [0]]":                  "!one flat JSON array",
	"[3][0]":                      "!more text follows",
}

func TestNumbers(t *testing.T) {
	table(t, numberCases, func(path string) (string, error) { return join(Numbers(path, isLength), nil) })
}

const ordered = "[{2 [a b]} {1 [c]}]"

const unclear, rising = "!could be ranks or scores", "!if they are distances"

var runCases = map[string]string{
	"":                                  "[]",
	"My run\nqid,docno,rank\n2,a,1":     "[{2 [a]}]",
	"My run\n2 Q0 a 1 9 x":              "!line 2",
	"qid,docno,score\n2,7.0,1\n2,3.0,0": "!formatted number",
	"2 Q0 b 0 \u22122 x\n2 Q0 a 0 \u22121 x\n1 Q0 c 0 1 x":                    ordered,
	"sep=,\nqid,docno,rank\n2,a,1":                                            "[{2 [a]}]",
	"2 Q0 a 1 9 x\n2 Q0 b 2 8 x\n1 Q0 c 1 1 x":                                ordered,
	"\ufeff2\tQ0\tb\t2\t8\tmy run\r\n\r\n1  0 c 1 1 x\r\n2 Q0 a 1 9\r\n":      ordered,
	"2 Q0 b 0 -8 x\n2 Q0 a 0 1e1 x\n1 Q0 c 0 1 x":                             ordered, // no ranks
	"2 Q0 b 10 0 x\n2 Q0 a 9 0 x\n1 Q0 c 1 0 x":                               ordered, // no scores
	"2 Q0 b 2 0.7 x\n2 Q0 a 1 0.2 x\n1 Q0 c 1 1 x":                            ordered, // distances
	"2 Q0 a 0 0 x\n2 Q0 b 0 0 x\n1 Q0 c 0 0 x":                                ordered,
	"2 Q0 c 1 5 x\n2 Q0 a 2 9 x\n2 Q0 b 3 7 x":                                "[{2 [a b c]}]", // stale ranks
	"2\tb\t2\n2\ta\t1\n1\tc\t1":                                               unclear,
	"2\ta\t1.0\n2\tb\t2.0\n1\tc\t1.0":                                         ordered,
	"2\ta\t4\n2\tb\t17\n1\tc\t3":                                              ordered, // filtered ranks
	"2\tb\t2\n2\ta\t1\n2\tc\t3":                                               "[{2 [a b c]}]",
	"2\ta\t900.0\n2\tb\t800.0\n1\tc\t1.0":                                     ordered,
	"2\ta\t900\n2\tb\t-8\n1\tc\t1":                                            ordered,
	"2\ta\t2.0\n2\tb\t1.0\n1\tc\t1.0":                                         unclear,
	"2 b 80.0\n2 a 90.0\n2 c 10.0":                                            unclear,
	"qid,docno,rank\n2,b,20\n2,a,10\n1,c,1":                                   ordered,
	"qid,text,docno,score\n2,\"x\n\ny, \"\"z\"\"\",b,8\n2,,a,9\n1,\"\n\",c,1": ordered,
	`{"2": {"b": 8, "a": 9.5}, "1": {"c": 1}}`:                                ordered,
	`{"2": ["a", "b"], "3": [], "1": ["c"]}`:                                  ordered,
	`{"2": {"a": 1`:                                                           "!truncated",
	`{"qid": "2", "docno": "a"}`:                                              "!expected a run such as",
	"2\tb\t0.5\n2\ta\t2\n2\tc\t0.1":                                           "[{2 [a b c]}]",
	"2\tb\t2\t8\n2\ta\t1\t9\n1\tc\t1\t3":                                      ordered,
	"2 Q0 b 2\n2 Q0 a 1\n1 Q0 c 1":                                            unclear,
	"2 a\n2 b\n1 c":                                                           ordered,
	"2, Q0, b, 2, 8, x\n2,Q0,\"a\",1,9,x\n1,Q0,c,1,1,x":                       ordered,
	"qid Q0 docid rank score tag\n2 Q0 a 1 9 x\n2 Q0 b 2 8 x\n1 Q0 c 1 1 x":   ordered,
	"frage Q0 dok rang wert\n2 Q0 a 1 9 x\n2 Q0 b 2 8 x\n1 Q0 c 1 1 x":        ordered,
	",qid,docid,docno,score\n0,2,5,b,8\n1,2,6,a,9\n2,1,7,c,1":                 ordered,
	"q Q0 Paris,_Texas 1 9 x":                                                 "[{q [Paris,_Texas]}]",

	"2 0 7 1\n2 0 8 1":     "!relevance judgements",
	"2 Q0 a 1 9 x\n2 Q0 b": "!line 2",
	"2 a 1\n2 Q0 b 2 8 x":  "!line 2",
	"2 Q0 a 1 0,5,1 x":     `!line 1: expected the score in column 5`,

	"2 Q0 b 0 0,5 x\n2 Q0 a 0 1,25 x\n1 Q0 c 0 1 x":     ordered,
	"qid;docno;score\n2;b;9,125\n2;a;12,500\n1;c;1,000": ordered,
	"qid,docno,score\n2,b,\"0,5\"\n2,a,\"0,75\"\n1,c,1": ordered,
	"qid,docno,score\n2,b,0,5\n2,a,0,75":                "!line 2",
	"qid;docno;score\n2;a;1,200\n2;b;900":               "!decimals or thousands",

	"qid,docid,distance\n2,b,0.7\n2,a,0.2\n1,c,1":    ordered,
	"qid,docid,similarity\n2,c,1\n2,b,2\n2,a,3":      "[{2 [a b c]}]",
	"2 a 0.2\n2 b 0.7":                               rising,
	"qid,docid,score\n2,a,0.2\n2,b,0.7\n2,c,0.9":     rising,
	"2 Q0 a 0 0.2 x\n2 Q0 b 0 0.7 x\n2 Q0 c 0 0.9 x": rising,
	`{"2": {"a": 0.2, "b": 0.7, "c": 0.9}}`:          rising,

	"2 Q0 a 1 9 x\n2 Q0 b 2 nan x": "!line 2: expected the score",
	"2 Q0 a one 9 x":               "!expected the rank",
	"7\n3":                         "!has 1 columns",
}

func TestReadRun(t *testing.T) {
	table(t, runCases, func(path string) (string, error) {
		run, err := ReadRun(path, "")
		return fmt.Sprint(run), err
	})
}

func TestBestSettlesARunsDirection(t *testing.T) {
	for best, want := range map[Best]string{Lowest: "[{2 [a b c]}]", Highest: "[{2 [c b a]}]"} {
		table(t, map[string]string{
			"2 a 0.2\n2 b 0.7\n2 c 0.9": want, "2 c 3\n2 b 2\n2 a 1": want, `{"2": {"a": 0.2, "b": 0.7, "c": 0.9}}`: want,
		}, func(path string) (string, error) {
			run, err := ReadRun(path, best)
			return fmt.Sprint(run), err
		})
	}
}

func TestPandasHeaderIsNoID(t *testing.T) {
	table(t, map[string]string{
		"0\n30\n31\n": "!could be pandas' header", "0\n": "!could be pandas' header",
		"0\na\nb\n": "a|b", "0\n30\n0\n": "30|0", ",0\n0,30\n1,31\n": "30|31", "id\n0\n30\n": "0|30",
	}, func(path string) (string, error) {
		if err := os.Rename(path, path+".csv"); err != nil {
			t.Fatal(err)
		}
		ids, err := ReadIDs(path + ".csv")
		return strings.Join(ids, "|"), err
	})
}

func TestGzippedFiles(t *testing.T) {
	for name, content := range map[string]string{"run.trec.gz": "2 a\n2 b\n1 c", "run.json.GZ": `{"2": ["a", "b"], "1": ["c"]}`} {
		var packed bytes.Buffer
		w, path := gzip.NewWriter(&packed), filepath.Join(t.TempDir(), name)
		_, err := w.Write([]byte(content))
		if err := errors.Join(err, w.Close()); err != nil {
			t.Fatal(err)
		}
		for _, lost := range []int{0, 4} {
			err := os.WriteFile(path, packed.Bytes()[:packed.Len()-lost], 0o600)
			run, readErr := ReadRun(path, "")
			if whole := fmt.Sprint(run) == ordered && readErr == nil; err != nil || whole != (lost == 0) {
				t.Errorf("%s without %d bytes: %v, %v, %v", name, lost, run, readErr, err)
			}
		}
	}
}

func fuzz(f *testing.F, seeds map[string]string, target func(t *testing.T, path string)) {
	for seed := range seeds {
		if len(seed) < 1000 {
			f.Add(seed)
		}
	}
	f.Fuzz(func(t *testing.T, content string) { target(t, write(t, content)) })
}

func FuzzIDs(f *testing.F) {
	fuzz(f, idCases, func(t *testing.T, path string) {
		ids, err := ReadIDs(path)
		if err != nil {
			return
		}
		text := "id\n"
		for _, id := range ids {
			text += QuoteID(id) + "\n"
		}
		if again, err := ReadIDs(write(t, text)); err != nil || !slices.Equal(again, ids) {
			t.Errorf("%q read back as %q, %v", ids, again, err)
		}
	})
}

func FuzzNumbers(f *testing.F) {
	fuzz(f, numberCases, func(t *testing.T, path string) {
		var last int64
		for field, err := range Numbers(path, isLength) {
			if err == nil && field.Place.Number < last {
				t.Errorf("%v comes after %d", field.Place, last)
			}
			last = field.Place.Number
		}
	})
}

func FuzzRun(f *testing.F) {
	fuzz(f, runCases, func(t *testing.T, path string) {
		run, _ := ReadRun(path, "")
		seen := map[string]bool{"": true}
		for _, c := range run {
			if seen[c.Query] || len(c.Docs) == 0 || slices.Contains(c.Docs, "") {
				t.Errorf("bad candidates %q", c)
			}
			seen[c.Query] = true
		}
	})
}
