//go:build !cuda

package main

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	dt "github.com/gdsembed/gdsembed/internal/devicetest"
)

const module = "github.com/gdsembed/gdsembed/"

// layers lists folders from the top down. A package may import those of its own layer and of later
// ones. The rest of internal/ is below them all.
var layers = [][]string{
	{"cmd", "examples"},
	{"python", "server"},
	{"gds"},
	{"parse", "internal/errclass", "internal/score", "internal/kernel", "internal/devicetest"},
	{"index", "internal/synth"},
	{"device", "cufile"},
}

func layerOf(path string) int {
	for i, folders := range layers {
		if slices.ContainsFunc(folders, func(folder string) bool { return strings.HasPrefix(path+"/", module+folder+"/") }) {
			return i
		}
	}
	return len(layers)
}

// listed returns a list that go list has for each of some packages, in the cuda build.
func listed(t *testing.T, field, pattern string) map[string][]string {
	out, err := exec.Command("go", "list", "-tags", "cuda", "-f", "{{.ImportPath}} {{join ."+field+" \" \"}}", pattern).Output()
	dt.Check(t, err)
	lists := map[string][]string{}
	for line := range strings.Lines(string(out)) {
		paths := strings.Fields(line)
		lists[paths[0]] = paths[1:]
	}
	return lists
}

func TestImportsPointDown(t *testing.T) {
	for importer, imports := range listed(t, "Imports", module+"...") {
		for _, imported := range imports {
			upwards := layerOf(imported) < layerOf(importer)
			if upwards || imported == "gorgonia.org/cu" && importer != module+"device" {
				t.Errorf("%s imports %s", importer, imported)
			}
		}
	}
}

func TestTheLibraryPullsInOnlyWhatItNeeds(t *testing.T) {
	for pkg, unwanted := range map[string][]string{
		"gds":   {"arrow", "parquet", "nats", "grpc", "connectrpc", "gonum.org/v1/plot"},
		"index": {module + "device", module + "cufile"},
	} {
		for _, dependency := range listed(t, "Deps", module+pkg)[module+pkg] {
			if slices.ContainsFunc(unwanted, func(word string) bool { return strings.Contains(dependency, word) }) {
				t.Errorf("%s depends on %s", pkg, dependency)
			}
		}
	}
}
