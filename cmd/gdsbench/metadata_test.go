package main

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gdsembed/gdsembed/index"
	dt "github.com/gdsembed/gdsembed/internal/devicetest"
)

const exported = `{"id":"0","zip":"00123","price":9.5,"day":"2024-01-31","ok":true,"text":"a, \"b\"\n\n# c"}
{"id":"1","zip":"123","price":1234,"day":"2024-02-01","ok":false,"text":"NA"}
{"id":"2","text":"é"}
`

// packed packs the folder "all" with a file of metadata, and returns the metadata that get then writes.
func packed(t *testing.T, contents, flags string) string {
	t.Helper()
	write(t, "m.txt", contents)
	dt.Check(t, os.RemoveAll("packed"))
	var stderr strings.Builder // it may have warnings
	if code := execute(t.Context(), strings.Fields("pack packed --metadata m.txt "+flags+inputsOf("all")), io.Discard, &stderr); code != 0 {
		t.Fatalf("%q gives exit %d: %s", contents, code, &stderr)
	}
	gdsbench(t, "get packed --out again")
	return read(t, "again/metadata.jsonl")
}

func TestMetadataAsPeopleSaveIt(t *testing.T) {
	start(t, 3)
	const text = "\"a, \"\"b\"\"\n\n# c\""
	for name, contents := range map[string]string{
		"clean.csv":    "id,zip,price,day,ok,text\n0,00123,9.5,2024-01-31,true," + text + "\n1,123,1234,2024-02-01,false,NA\n2,,,,,é\n",
		"german.csv":   "\ufeffsep=;\r\nExport, today;;;;;\r\n;;;;;\r\nID;zip;price;day;ok;text;\r\n2;;;;;é;\r\n0;00123;9,5;31.01.2024;TRUE;" + text + ";\r\n1;123;1\u00a0234;01.02.2024;FALSE;NA;\r\n",
		"pandas.tsv":   "\tzip\tprice\tday\tok\ttext\n0\t00123\t9.5\t1/31/2024\tTrue\t" + text + "\n1\t123\t1,234\t2/1/2024\tFalse\tNA\n2\t\tNaN\tNA\t\té\n",
		"typed.csv":    "docid, zip, price, day, ok, text\n0, 00123, 9.5, 2024/1/31, true, " + text + "\n\n1, 123, 1234, 2024/2/1, false, NA\n2, , , , , é\n",
		"unicode.txt":  "Id\tzip\tprice\tday\tok\ttext\n0.0\t00123\t9,5\t31. 1. 2024\ttrue\t" + text + "\n1.0\t123\t1234\t1. 2. 2024\tfalse\tNA\n2.0\t\t\t\t\té\n",
		"margins.csv":  "ID,4711\n" + strings.Repeat("note\n", 12) + ",,id,,zip,price,day,ok,text\n,,0,,00123,9.5,Jan 31 2024,true," + text + "\n,,1,,123,1'234,1 Feb 2024,false,NA\n,,2,,,,,,é\n",
		"titled.csv":   "Sent,by,Ann,last,week,again\n\nUnnamed: 0,zip,price,day,ok,text\n5,00123,9.5,2024.01.31,true," + text + "\n8,123,1234,2024.02.01,false,NA\n9,,,,,é\n",
		"byid.json":    `{"2": {"text":"é"},` + strings.NewReplacer(`{"id":"0",`, `"0": {`, "\n"+`{"id":"1",`, `, "1": {`, `{"id":"2","text":"é"}`, "}").Replace(exported),
		"again.jsonl":  exported,
		"array.json":   "[" + strings.ReplaceAll(strings.TrimSpace(exported), "\n", ",\n  ") + "]",
		"inorder.json": strings.NewReplacer(`"id":"0",`, "", `"id":"1",`, "", `"id":"2",`, "").Replace(exported),
	} {
		write(t, name, contents)
		gdsbench(t, "pack "+name+".store --metadata "+name+inputsOf("all"))
		gdsbench(t, "get "+name+".store --out again")
		if got := read(t, "again/metadata.jsonl"); got != exported {
			t.Errorf("%s gives\n%s", name, got)
		}
	}
	gdsbench(t, "get s --out again")
	if _, err := os.Stat("again/metadata.jsonl"); err == nil {
		t.Error("an earlier export's metadata was left beside documents that have none")
	}
}

func TestACSVColumnLosesNothing(t *testing.T) {
	start(t, 2)
	for _, c := range []struct{ cells, flags, want string }{
		{"1.10 1.2", "", `"1.10"`}, {"1.10 1.25", "", `1.10`}, {"1.10 1.2", "x=number", `1.10`}, {"7 8", "x=text", `"7"`},
		{"9223372036854775807 1", "", "9223372036854775807"}, {"18446744073709551615 1", "", "18446744073709551615"},
		{"18446744073709551616 1", "", `"18446744073709551616"`}, {"-9223372036854775809 1", "", `"-9223372036854775809"`},
		{"1e-7 1", "", "1e-7"}, {"−.5 1", "", "-0.5"}, {"1.2.10 1.3.11", "", `"1.2.10"`}, {`"1,5" 2`, "X=decimal-comma", "1.5"},
		{"['a'] []", "", `["a"]`}, {"31.01.24 01.02.24", "x=dmy", `"2024-01-31"`},
		{"1e5 1", "", `"1e5"`}, {"1e-05 1", "", "1e-05"}, {"+47 1", "", `"+47"`}, {"0.12345678901234567890 1", "", `"0.12345678901234567890"`},
		{"1/2/2024 2/1/2024", "x=mdy", `"2024-01-02"`}, {"[1] []", "", "[1]"}, {`5" 6`, "", `"5\""`},
	} {
		if c.flags != "" {
			c.flags = " --metadata-types " + c.flags
		}
		if got := packed(t, "x\n"+strings.ReplaceAll(c.cells, " ", "\n"), c.flags); !strings.HasPrefix(got, `{"id":"0","x":`+c.want+"}") {
			t.Errorf("%v gives %s", c, got)
		}
	}
}

func TestTimesAreKeptAsPythonKeepsThem(t *testing.T) {
	start(t, 1)
	got := packed(t, "id;a;b;c;d;e;f\n0;2024-02-29 13:05:00;29.02.2024 13:05;2/29/2024 1:05 pm;2024-03-01T00:05:00.000+11:00;Thursday, February 29, 2024 13:05;2024-02-29T13:05:00.000000001Z\n", "")
	want := fmt.Sprintf(`{"id":"0","a":%[1]q,"b":%[1]q,"c":%[1]q,"d":%[1]q,"e":%[1]q,"f":"2024-02-29T13:05:00.000000001Z"}`+"\n", "2024-02-29T13:05:00.000000Z")
	if got != want {
		t.Errorf("the metadata is %s", got)
	}
}

func TestEachDocumentGetsItsOwnRow(t *testing.T) {
	start(t, 3)
	for _, c := range []struct{ ids, contents, flags, first string }{
		{"a b c", "file,x\nc,3\na,1\nb,2\n", "", `"file":"a","x":1`},
		{"a b c", "file,next\na,b\nb,c\nc,a\n", "", `"file":"a","next":"b"`},
		{"a b c", ",x\nc,3\nd,4\na,1\nb,2\n", "", `"x":1`},
		{"5 7 9", ",x\n9,3\n5,1\n7,2\n", "", `"x":1`},
		{"5 7 9", `{"chunk_id":5} {"chunk_id":6} {"chunk_id":9} {"chunk_id":7}`, "", `"chunk_id":5`},
		{"0 1 2", "rank\n2\n0\n1\n", "", `"rank":2`},
		{"0 1 2", "Key,x\n2,3\n0,1\n1,2\n", " --metadata-id-column key", `"x":1`},
		{"0 1 2", `{"ID":2} {"id":0,"x":1} {"Id":1}`, "", `"x":1`},
		{"0 1 2", "x,lang\na,en\nb,id\nc,en\n", "", `"x":"a","lang":"en"`},
		{"0 1 2", "Title\n\nx\na\nb\nc\n", "", `"x":"a"`},
		{"0 1 2", "id,,x\n0,a,1\n1,b,2\n2,c,3\n", "", `"Unnamed: 1":"a","x":1`},
		{"0 1 2", "id\tx\n0\t\"Hi\" I said\n1\t\"b\n2\tc\n", "", `"x":"\"Hi\" I said"`},
		{"0 1 2", "id\tx\n0\t\"a\nb\"\n1\t5\" disk\n2\tc\n", "", `"x":"a\nb"`},
	} {
		write(t, "all/ids.txt", "id\n"+strings.ReplaceAll(c.ids, " ", "\n"))
		if got := packed(t, c.contents, c.flags); !strings.HasPrefix(got, `{"id":"`+c.ids[:1]+`",`+c.first+"}") {
			t.Errorf("%q gives %s", c.contents, got)
		}
	}
}

func TestRowsDoNotFollowFilesThatHaveNoOrder(t *testing.T) {
	start(t, 2)
	dt.Check(t, os.Mkdir("docs", 0o777))
	write(t, "docs/zebra.npy", read(t, "all/bow.npy"))
	write(t, "docs/ant.npy", read(t, "all/bow.npy"))
	write(t, "m.csv", "legs\n4\n6\n")
	fails(t, "pack a --bow docs --metadata m.csv", "not numbered")
	gdsbench(t, "pack a --bow docs --metadata m.csv --metadata-id-column none")
	for i, rows := range []string{"zebra,4\nant,6", "ant,6\nzebra,4"} {
		write(t, "m.csv", "name,legs\n"+rows)
		gdsbench(t, fmt.Sprint("pack b", i, " --bow docs --metadata m.csv"))
		gdsbench(t, fmt.Sprint("get b", i, " --out again"))
		if got := read(t, "again/metadata.jsonl"); !strings.Contains(got, `{"id":"ant","name":"ant","legs":6}`) {
			t.Errorf("%q gives %s", rows, got)
		}
	}
}

func TestAStrayCellAmongNumbersIsPointedOut(t *testing.T) {
	start(t, 4)
	write(t, "m.csv", "x,y\r1,a\r2,b\r#DIV/0!,c\r4,5\r")
	var stderr strings.Builder
	code := execute(t.Context(), strings.Fields("pack a --metadata m.csv"+inputsOf("all")), io.Discard, &stderr)
	if code != 0 || strings.Count(stderr.String(), "\n") != 1 || !strings.Contains(stderr.String(), `line 4: "#DIV/0!" keeps the column "x" as text`) {
		t.Errorf("exit %d with %q", code, &stderr)
	}
}

func TestDoubtfulMetadataIsRefused(t *testing.T) {
	start(t, 2)
	for contents, cause := range map[string]string{
		"id,x\n0,1/2/2024\n1,2/1/2024\n":  "line 2",
		"id;x\n0;1,234\n1;5\n":            "--metadata-types",
		"id,x\n0,a\n":                     `the document's id "1"`,
		"id,x\n0,a\n1,b\n0,c\n":           "line 4: an earlier row",
		"id,x\n0,a\n1,b,c\n":              "line 3: it has 3 cells",
		"x\n1/31/24\n2/1/24\n":            "year of two digits",
		"id,x\n0,\"1,5\"\n1,2\n":          "decimal comma",
		"id\tx\n0\t1,234\n1\t5\n":         "two ways",
		",x\n1,b\n0,a\n":                  `"Unnamed: 0" has the documents' ids, but in another order`,
		"x,y\na,b\n,\n":                   "empty rows do not count",
		`{"x": {"0": 1, "1": 2}}`:         `orient="records"`,
		`{"id": {"0": 1, "1": 2}}`:        `orient="records"`,
		"x,x\n1,2\n3,4\n":                 "two columns",
		"x\na\nb\nc\n":                    "3 rows; expected 2",
		"pid,docid\n0,1\n1,0\n":           "--metadata-id-column",
		`{"id": 0}` + "\n" + `{"x": 1}`:   "row 1: the row has no id",
		`{"x": 0}` + "\n" + `{"x": 1, "y`: "truncated",
	} {
		write(t, "m.txt", contents)
		fails(t, "pack bad --metadata m.txt"+inputsOf("all"), cause)
	}
}

func TestMetadataIsCarriedAlong(t *testing.T) {
	start(t, 3)
	write(t, "m.jsonl", `{"id": "own", "file": "a"} {"metadata": {"x": NaN, "y": "NaN"}} {"file": "a"}`)
	gdsbench(t, "put s --metadata m.jsonl --metadata-id-column none"+inputsOf("all"))
	gdsbench(t, "get s --out first")
	want := `{"id":"0","metadata":{"id":"own","file":"a"}}` + "\n" + `{"id":"1","metadata":{"metadata":{"x":null,"y":"NaN"}}}` + "\n" + `{"id":"2","file":"a"}` + "\n"
	for _, line := range []string{"pack a --metadata first/metadata.jsonl" + inputsOf("first"), "put a" + inputsOf("all"), "compact a", "snapshot a b", "reshard b --shards 1 --out c", "get c/0 --out again"} {
		gdsbench(t, line)
	}
	if got := read(t, "again/metadata.jsonl"); got != want {
		t.Errorf("the metadata is\n%s", got)
	}
	if hits := gdsbench(t, "search s --queries all --top 1 --metadata file --json"); !strings.Contains(hits, `"metadata":{"file":"a"}`) {
		t.Errorf("the hits are %s", hits)
	}
	fails(t, "search s --queries all --metadata all", "--json")
	fails(t, "delete s --where {}", "empty")
	fails(t, `delete s --where {"a":1} --where {"b":1}`, "twice")

	write(t, "one.txt", "2\n")
	gdsbench(t, "get s --ids one.txt --out one")
	gdsbench(t, `put s --replace {"file":"a"}`+inputsOf("one"))
	gdsbench(t, `delete s --where {"metadata.y":"NaN"}`)
	gdsbench(t, "get s --out again")
	if got := read(t, "again/metadata.jsonl"); got != `{"id":"2","file":"a"}`+"\n" {
		t.Errorf("what is left is\n%s", got)
	}
}

func TestTheMetadataOfFastPlaidIsNotLeftBehind(t *testing.T) {
	plaid, err := filepath.Abs("../../index/importer/testdata/plaid/2bit")
	dt.Check(t, err)
	t.Chdir(t.TempDir())
	dt.Check(t, os.CopyFS("index", os.DirFS(plaid)))
	write(t, "index/metadata.db", "")
	fails(t, "pack s --plaid index", `gdsembed.import_plaid("store", "index")`)
	gdsbench(t, "pack s --plaid index --metadata none")
}

func TestAPutFillsAStoreThatWasCreatedEmpty(t *testing.T) {
	start(t, 2)
	for store, named := range map[string]bool{"numbers": false, "names": true} {
		write(t, "all/ids.txt", map[bool]string{false: "1\n2\n", true: "a1\n2\n"}[named])
		dt.Check(t, index.CreateEmpty(t.Context(), store, ""))
		if info := gdsbenchJSON[index.Info](t, "put "+store+inputsOf("all")); info.Documents != 2 || info.Named != named {
			t.Errorf("the store is %+v", info)
		}
	}
}
