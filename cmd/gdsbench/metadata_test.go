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

func TestMetadataAsPeopleSaveIt(t *testing.T) {
	start(t, 3)
	const text = "\"a, \"\"b\"\"\n\n# c\""
	for name, contents := range map[string]string{
		"clean.csv":    "id,zip,price,day,ok,text\n0,00123,9.5,2024-01-31,true," + text + "\n1,123,1234,2024-02-01,false,NA\n2,,,,,é\n",
		"german.csv":   "\ufeffsep=;\r\nExport, today;;;;;\r\n;;;;;\r\nID;zip;price;day;ok;text;\r\n2;;;;;é;\r\n0;00123;9,5;31.01.2024;TRUE;" + text + ";\r\n1;123;1\u00a0234;01.02.2024;FALSE;NA;\r\n",
		"pandas.tsv":   "\tzip\tprice\tday\tok\ttext\n0\t00123\t9.5\t1/31/2024\tTrue\t" + text + "\n1\t123\t1,234\t2/1/2024\tFalse\tNA\n2\t\tNaN\tNA\t\té\n",
		"typed.csv":    "docid, zip, price, day, ok, text\n0, 00123, 9.5, 2024/1/31, true, " + text + "\n\n1, 123, 1234, 2024/2/1, false, NA\n2, , , , , é\n",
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
	for i, c := range []struct{ cells, flags, want string }{
		{"1.10 1.2", "", `"1.10"`}, {"1.10 1.25", "", `1.10`}, {"1.10 1.2", "x=number", `1.10`}, {"7 8", "x=text", `"7"`},
		{"9223372036854775807 1", "", "9223372036854775807"}, {"9223372036854775808 1", "", `"9223372036854775808"`},
		{"1e5 1", "", `"1e5"`}, {"1e-05 1", "", "1e-05"}, {"+47 1", "", `"+47"`}, {"0.12345678901234567890 1", "", `"0.12345678901234567890"`},
		{"1/2/2024 2/1/2024", "x=mdy", `"2024-01-02"`}, {"[1] []", "", "[1]"}, {`5" 6`, "", `"5\""`},
	} {
		write(t, "m.csv", "x\n"+strings.ReplaceAll(c.cells, " ", "\n"))
		if c.flags != "" {
			c.flags = " --metadata-types " + c.flags
		}
		gdsbench(t, fmt.Sprint("pack s", i, " --metadata m.csv", c.flags, inputsOf("all")))
		gdsbench(t, fmt.Sprint("get s", i, " --out again"))
		if got := read(t, "again/metadata.jsonl"); !strings.HasPrefix(got, `{"id":"0","x":`+c.want+"}") {
			t.Errorf("%v gives %s", c, got)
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
