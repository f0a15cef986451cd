package main

import (
	"bytes"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/gdsembed/gdsembed/index"
	dt "github.com/gdsembed/gdsembed/internal/devicetest"
)

func TestGetReplacesOnlyItsOwnFiles(t *testing.T) {
	start(t, 3)
	gdsbench(t, "get s --out all")
	for _, name := range []string{"all/cls.npy", "all/bow.npy", "all/lengths.npy", "all/ids.txt"} {
		mine := strings.Repeat("x", len(read(t, name))) // an edit that keeps the size
		write(t, name, mine)
		if fails(t, "get s --out all", "--force"); read(t, name) != mine {
			t.Errorf("%s was overwritten", name)
		}
		gdsbench(t, "get s --out all --force")
	}
	gdsbench(t, "get s --out again")
	sameAgain(t, "all")
}

func TestGetNeverDeletesAUsersFile(t *testing.T) {
	t.Chdir(t.TempDir())
	gdsbench(t, "gen s --shape colbert --docs 2")
	dt.Check(t, os.Mkdir("out", 0o700))
	write(t, "out/cls.npy", "mine")
	fails(t, "get s --out out", "out/cls.npy")
	var stderr bytes.Buffer
	code := execute(t.Context(), strings.Fields("get s --out out --force"), io.Discard, &stderr)
	if code != 0 || !strings.Contains(stderr.String(), "out/cls.npy") || read(t, "out/cls.npy") != "mine" {
		t.Errorf("exit %d with %q, and cls.npy holds %q", code, &stderr, read(t, "out/cls.npy"))
	}
}

func TestRunReplacesOnlyItsOwnFiles(t *testing.T) {
	start(t, 20)
	for flag, name := range map[string]string{"--chart": "c.svg", "--cpu-profile": "cpu.pprof"} {
		line := "run s --op search --queries 1 --warmup 0 " + flag + " " + name
		write(t, name, "mine")
		if fails(t, line, "--force"); read(t, name) != "mine" {
			t.Errorf("%s was overwritten", name)
		}
		gdsbench(t, line+" --force")
		gdsbench(t, line)
	}
}

func TestAPoorConversionTakesForce(t *testing.T) {
	start(t, 120)
	fails(t, "compact s --encoding 1bit", "--force")
	gdsbench(t, "get s --out again")
	sameAgain(t, "all")
	if code := execute(t.Context(), strings.Fields("compact s --encoding 1bit --force"), io.Discard, io.Discard); code != 0 {
		t.Errorf("exit %d", code)
	}
	if info := gdsbenchJSON[index.Info](t, "inspect s"); info.Encoding != "1bit" {
		t.Errorf("the store is %+v", info)
	}
}
