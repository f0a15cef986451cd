//go:build !cuda

package main

import (
	"flag"
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	dt "github.com/gdsembed/gdsembed/internal/devicetest"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

const apiFile = "../../api.txt"

var extend = flag.Bool("extend-api", false, "add what is new to api.txt")

// TestReleasedAPIIsKept compares the exported names, flags and JSON keys with api.txt, a line of
// which may never change or go.
func TestReleasedAPIIsKept(t *testing.T) {
	path, err := filepath.Abs(apiFile)
	dt.Check(t, err)
	released := strings.Split(strings.TrimSpace(read(t, path)), "\n")
	now := slices.Concat(libraryAPI(t), commandAPI(rootCommand()), otherAPIs(t))
	start(t, 2000)
	gdsbench(t, "compact s --encoding int8")
	gdsbench(t, "label s --model m")
	write(t, "run.trec", "1 Q0 1 1 1 x\n")
	for _, line := range []string{
		"inspect s", "verify s", "doctor", "get s --out all", "rerank s --queries all --candidates run.trec",
		"run s --op prefetch --k 1 --queries 1 --warmup 0",
	} {
		now = append(now, jsonKeys("json "+strings.Fields(line)[0]+" ", gdsbenchJSON[any](t, line))...)
	}
	for _, line := range released {
		// The package's own tests check Python's lines.
		if line != "" && !strings.HasPrefix(line, "python ") && !slices.Contains(now, line) {
			t.Errorf("a release has this, and it is gone or changed: %s", line)
		}
	}
	all := slices.Compact(slices.Sorted(slices.Values(slices.Concat(released, now))))
	if *extend {
		write(t, path, strings.TrimSpace(strings.Join(all, "\n"))+"\n")
	} else if len(all) > len(released) {
		t.Error("the API has grown: if that is meant for good, run go test ./cmd/gdsbench -run API -extend-api")
	}
}

// otherAPIs lists the declarations of the C header, the service's calls, fields, routes and JSON keys, and gdsserve's flags.
func otherAPIs(t *testing.T) (lines []string) {
	for _, declaration := range regexp.MustCompile(`(?m)^\w+ \*?gds_\w+\(.*\);`).FindAllString(read(t, "../../python/capi/gdsembed.h"), -1) {
		lines = append(lines, "c "+declaration)
	}
	owner := ""
	for line := range strings.Lines(read(t, "../../server/pb/gdsembed.proto")) {
		words := strings.Fields(line)
		if len(words) > 1 && (words[0] == "message" || words[0] == "service") {
			owner = words[1]
		} else if owner != "" && strings.HasSuffix(line, ";\n") && words[0] != "//" {
			lines = append(lines, "proto "+owner+" "+strings.Join(words, " "))
		}
	}
	for _, match := range regexp.MustCompile(`"((?:GET|POST) /\w+)"`).FindAllStringSubmatch(read(t, "../../server/routes.go"), -1) {
		lines = append(lines, "route "+match[1])
	}
	for _, match := range regexp.MustCompile(`json:"(\w+)`).FindAllStringSubmatch(read(t, "../../server/json.go"), -1) {
		lines = append(lines, "route key "+match[1])
	}
	help, err := exec.Command("go", "run", module+"cmd/gdsserve", "--help").Output()
	dt.Check(t, err)
	for _, match := range regexp.MustCompile(`(?m)^ +(?:-\w, )?(--[\w-]+)`).FindAllStringSubmatch(string(help), -1) {
		lines = append(lines, "command gdsserve "+match[1])
	}
	return lines
}

func libraryAPI(t *testing.T) (lines []string) {
	load := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) {
		export, err := exec.Command("go", "list", "-export", "-f", "{{.Export}}", path).Output()
		if err != nil {
			return nil, err
		}
		return os.Open(strings.TrimSpace(string(export)))
	})
	for _, path := range []string{"cufile", "device", "gds", "index", "index/importer", "parse", "server"} {
		pkg, err := load.Import(module + path)
		dt.Check(t, err)
		for _, name := range pkg.Scope().Names() {
			if object := pkg.Scope().Lookup(name); object.Exported() {
				lines = append(lines, describe("go "+path+"."+name, object)...)
			}
		}
	}
	return lines
}

func describe(name string, object types.Object) (lines []string) {
	if constant, ok := object.(*types.Const); ok {
		return []string{fmt.Sprint(name, " ", typeText(object.Type()), " = ", constant.Val())}
	}
	named, isNamed := object.Type().(*types.Named)
	if _, isType := object.(*types.TypeName); !isType || !isNamed {
		return []string{name + " " + typeText(object.Type())}
	}
	for method := range named.Methods() {
		if method.Exported() {
			lines = append(lines, describe(name+"."+method.Name(), method)...)
		}
	}
	fields, isStruct := named.Underlying().(*types.Struct)
	if !isStruct {
		return append(lines, name+" "+typeText(named.Underlying()))
	}
	for i := range fields.NumFields() {
		if field := fields.Field(i); field.Exported() {
			lines = append(lines, strings.TrimSpace(describe(name+"."+field.Name(), field)[0]+" "+fields.Tag(i)))
		}
	}
	return append(lines, name+" struct")
}

// typeText leaves out the names of parameters, which callers cannot depend on.
func typeText(t types.Type) string {
	signature, ok := t.(*types.Signature)
	if !ok {
		return types.TypeString(t, (*types.Package).Name)
	}
	list := func(tuple *types.Tuple) string {
		var texts []string
		for v := range tuple.Variables() {
			texts = append(texts, typeText(v.Type()))
		}
		return "(" + strings.Join(texts, ", ") + ")"
	}
	return "func" + list(signature.Params()) + " " + list(signature.Results())
}

func commandAPI(cmd *cobra.Command) []string {
	lines := []string{"command " + cmd.CommandPath()}
	cmd.LocalFlags().VisitAll(func(f *pflag.Flag) { lines = append(lines, lines[0]+" --"+f.Name) })
	for _, sub := range cmd.Commands() {
		lines = append(lines, commandAPI(sub)...)
	}
	return lines
}

func jsonKeys(prefix string, value any) (lines []string) {
	switch value := value.(type) {
	case []any:
		for _, element := range value {
			lines = append(lines, jsonKeys(prefix, element)...)
		}
	case map[string]any:
		for key, inner := range value {
			lines = append(append(lines, prefix+key), jsonKeys(prefix+key+".", inner)...)
		}
	}
	return lines
}
