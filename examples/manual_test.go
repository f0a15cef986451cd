//go:build !cuda

// These tests run the manual's Go examples, and check its links.
package examples_test

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	dt "github.com/gdsembed/gdsembed/internal/devicetest"
)

func read(t *testing.T, path string) string {
	text, err := os.ReadFile(path)
	dt.Check(t, err)
	return string(text)
}

func pages(t *testing.T) (paths []string) {
	for _, pattern := range []string{"../*.md", "../docs/*.md", "../docs/*/*.md"} {
		found, err := filepath.Glob(pattern)
		dt.Check(t, err)
		paths = append(paths, found...)
	}
	return paths
}

// withChecks adds what the manual leaves out to an example: after each assignment, a check of err and a use of
// the other variables. No line moves, so a failure names the page's own line.
func withChecks(t *testing.T, example string) string {
	const opening = "package main; func _() {"
	source := opening + example + "}"
	file, err := parser.ParseFile(token.NewFileSet(), "", source, 0)
	dt.Check(t, err)
	for _, statement := range slices.Backward(file.Decls[0].(*ast.FuncDecl).Body.List) {
		if assignment, ok := statement.(*ast.AssignStmt); ok {
			added := ""
			for _, target := range assignment.Lhs {
				if name, ok := target.(*ast.Ident); ok && name.Name != "_" {
					added += "; use(" + name.Name + ")"
				}
			}
			end := assignment.End() - file.FileStart
			source = source[:end] + strings.Replace(added, "use(err)", "check(err)", 1) + source[end:]
		}
	}
	return strings.TrimPrefix(source, opening)
}

func TestTheGoExamplesRun(t *testing.T) {
	program := `package main
import ("fmt"; "github.com/gdsembed/gdsembed/gds"; "github.com/gdsembed/gdsembed/index")
func main() {
`
	var names []string
	for _, page := range pages(t) {
		text := read(t, page)
		for _, at := range regexp.MustCompile("(?ms)^```go\n(.*?)^```").FindAllStringSubmatchIndex(text, -1) {
			example, name := text[at[2]:at[3]], fmt.Sprint(filepath.Base(page), ":", 1+strings.Count(text[:at[2]], "\n"))
			makesStore := strings.Contains(example, `"store", gds.Options{Create: true`)
			program += fmt.Sprintf("run(%q, func() {\n//line %[1]s\n%s, %t)\n", name, withChecks(t, example), makesStore)
			names = append(names, name)
		}
	}
	dir := t.TempDir()
	dt.Check(t, os.CopyFS(dir, os.DirFS("testdata")))
	dt.Check(t, os.WriteFile(dir+"/main.go", []byte(program+"}\n"), 0o600))
	output, err := exec.CommandContext(t.Context(), "go", "run", dir+"/main.go", dir+"/setup.go", dir).CombinedOutput()
	if err != nil || len(names) == 0 {
		t.Fatalf("%d examples: %v\n%s", len(names), err, output)
	}
	for _, name := range names {
		if !strings.Contains(string(output), "ran "+name+"\n") {
			t.Errorf("%s did not run", name)
		}
	}
}

var codeBlock = regexp.MustCompile("(?ms)^```.*?^```")

// anchors returns the names that GitHub gives to a page's headings.
func anchors(text string) (names []string) {
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)`).FindAllStringSubmatch(codeBlock.ReplaceAllString(text, ""), -1) {
		words := regexp.MustCompile(`[^\w -]`).ReplaceAllString(strings.ToLower(heading[1]), "")
		names = append(names, strings.ReplaceAll(words, " ", "-"))
	}
	return names
}

func TestLinksLeadSomewhere(t *testing.T) {
	for _, page := range pages(t) {
		text := codeBlock.ReplaceAllString(read(t, page), "")
		for _, link := range regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`).FindAllStringSubmatch(text, -1) {
			target, anchor := page, link[2]
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(page), link[1])
			}
			if _, err := os.Stat(target); err != nil || anchor != "" && !slices.Contains(anchors(read(t, target)), anchor) {
				t.Errorf("%s has the broken link %s", page, link[0])
			}
		}
	}
}

func TestTheArchitectureNamesFilesThatExist(t *testing.T) {
	paths := regexp.MustCompile("`((?:cmd|gds|internal|python|server|device)/[\\w/.]+)`").FindAllStringSubmatch(read(t, "../docs/architecture.md"), -1)
	if len(paths) == 0 {
		t.Error("the page names no files")
	}
	for _, path := range paths {
		if _, err := os.Stat("../" + path[1]); err != nil {
			t.Error(err)
		}
	}
}
