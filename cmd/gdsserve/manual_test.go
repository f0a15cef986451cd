package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	dt "github.com/gdsembed/gdsembed/internal/devicetest"
)

// examples returns the shell examples of the manual's pages, each page's by their headings.
func examples(t *testing.T, pages ...string) map[string]string {
	found := map[string]string{}
	for _, page := range pages {
		text, err := os.ReadFile("../../docs/" + page)
		dt.Check(t, err)
		var heading string
		for _, match := range regexp.MustCompile("(?ms)^```sh\n(.*?)^```|^#+ (.*?)$").FindAllStringSubmatch(string(text), -1) {
			if heading = cmp.Or(match[2], heading); match[1] != "" {
				found[heading] += match[1]
			}
		}
	}
	return found
}

func TestTheManualsCommandsHaveValidFlags(t *testing.T) {
	checked := 0
	for _, example := range examples(t, "deployment.md", "collections.md", "cluster.md", "runbook.md", "guides/serving.md") {
		for _, match := range regexp.MustCompile(`(?m)^(?: *|until )gdsserve ([^&;#\n]*)`).FindAllStringSubmatch(example, -1) {
			cmd, arguments, err := rootCommand().Find(strings.Fields(strings.ReplaceAll(match[1], "$i", "0")))
			if checked++; err != nil || cmd.ParseFlags(arguments) != nil {
				t.Errorf("%s: %v", match[0], errors.Join(err, cmd.ParseFlags(arguments)))
			}
		}
	}
	if checked < 10 {
		t.Errorf("found only %d commands", checked)
	}
}

// shellSetup makes the manual's commands use the programs under test, and wait for servers that are starting.
// The lines for grpcurl and Python run only where those are installed, since Go's tests must not need them.
const shellSetup = `set -eux
gdsserve() {
  case $1 in
    status | recover) BE_THE_SERVER=1 "$SERVER" "$@" ;;
    *) echo $BASHPID >"$(echo "$1" | tr / -).pid"; BE_THE_SERVER=1 exec "$SERVER" --listen 127.0.0.1:8080 "$@" ;;
  esac
}
go() { echo $BASHPID >nats.pid; exec "$NATS_SERVER" --port 4222 "${@:3}"; }
stop() { for name in "$@"; do kill "$(cat "$name.pid")"; wait "$(cat "$name.pid")" || true; done; }
curl() { command curl --noproxy '*' -sS --fail --retry 60 --retry-delay 1 --retry-all-errors "$@"; }
has() { until curl "localhost:$1/info" | grep "\"documents\":$2,"; do sleep 1; done; }
grpcurl() { ! type -P grpcurl || command grpcurl "$@"; }
python() { ! command python -c 'import gdsembed' || command python "$@"; }
`

// exampleStep runs the example under a heading, between some commands that the page describes in words.
type exampleStep struct{ before, heading, after string }

func runExamples(t *testing.T, found map[string]string, steps []exampleStep) {
	if testing.Short() {
		t.Skip("builds gdsbench, and runs servers as processes")
	}
	t.Parallel()
	script, dir := shellSetup, t.TempDir()
	for _, step := range steps {
		if found[step.heading] == "" {
			t.Fatalf("the manual has no example under %q", step.heading)
		}
		script += fmt.Sprintf("%s\n%s%s\n", step.before, found[step.heading], step.after)
		delete(found, step.heading)
	}
	if len(found) > 0 {
		t.Errorf("these examples are not run: %v", found)
	}
	// The servers get free ports on the loopback interface, and small stores.
	prefix := freePortPrefix()
	script = strings.NewReplacer(
		"--listen :8443", "--listen 127.0.0.1:"+prefix+"4", "writers\ncurl", "writers &\ncurl", "HOST:8443", "127.0.0.1:"+prefix+"4",
		"4222", prefix+"5", "808", prefix, "--docs 20k --words 2k", "--docs 200 --words 100", "--docs 30k", "--docs 300",
	).Replace(script)
	nats, err := natsBinary()
	dt.Check(t, errors.Join(err, exec.Command("go", "build", "-o", dir+"/bin/", "../gdsbench").Run(), os.CopyFS(dir+"/deploy", os.DirFS("../../deploy"))))
	self, err := os.Executable()
	dt.Check(t, err)
	log, err := os.Create(filepath.Join(dir, "log"))
	dt.Check(t, err)
	defer log.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	shell := exec.CommandContext(ctx, "bash", "-c", script)
	shell.Dir, shell.Stdout, shell.Stderr, shell.SysProcAttr = dir, log, log, &syscall.SysProcAttr{Setpgid: true}
	shell.Env = append(os.Environ(), "SERVER="+self, "NATS_SERVER="+nats, "PATH="+dir+"/bin:"+os.Getenv("PATH"))
	dt.Check(t, shell.Start())
	err = shell.Wait()
	_ = syscall.Kill(-shell.Process.Pid, syscall.SIGKILL) // the servers that the script has left running, if any
	if output, _ := os.ReadFile(log.Name()); err != nil {
		t.Errorf("%v:\n%s", err, output)
	}
}

// freePortPrefix returns all but the last digit of ten free ports.
func freePortPrefix() string {
	for {
		prefix, free := fmt.Sprint(3000+rand.N(270)), true // above freeAddress's ports, and below the kernel's
		for digit := range 10 {
			if listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", prefix, digit)); err != nil || listener.Close() != nil {
				free = false
			}
		}
		if free {
			return prefix
		}
	}
}

func TestTheServicesExamples(t *testing.T) {
	runExamples(t, examples(t, "deployment.md"), []exampleStep{
		{"", "The service", "has 8080 200"},
		{"", "Replace or copy the store", "has 8080 300; stop store"},
		{`export TOKEN=reader CURL_CA_BUNDLE=cert.pem; echo reader >readers; echo writer >writers
openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem`, "Access", ""},
	})
}

func TestTheGuideToServing(t *testing.T) {
	runExamples(t, examples(t, "guides/serving.md"), []exampleStep{
		{"", "Start a server", ""},
		{"", "Add documents", "has 8080 2"},
		{"", "Search with curl", "stop store"},
		{"", "Require tokens", ""},
	})
}

func TestTheCollectionsExample(t *testing.T) {
	runExamples(t, examples(t, "collections.md"), []exampleStep{{"", "Collections", "test ! -e corpora/manuals"}})
}

func TestTheClustersExamplesAndTheRunbook(t *testing.T) {
	found := examples(t, "cluster.md", "runbook.md")
	delete(found, "Try one")    // scripts/test-tryouts.sh runs it
	delete(found, "Kubernetes") // scripts/test-manifests.sh applies the manifests
	runExamples(t, found, []exampleStep{
		{"gdsbench gen store --docs 200", "Start your own", "has 8082 200"},
		{"", "Back up", ""},
		{"", "Repeating a write", "has 8082 199"},
		{"stop replica", "Replace a replica", "curl localhost:8082/readyz"},
		{"", "Restore a replica", "sleep 2; has 8082 199"},
		{`stop nats; rm -r nats; go tool nats-server --config deploy/nats.conf --addr 127.0.0.1 --store_dir nats &
until [ "$(gdsserve status --cluster main | grep -c 'gdsserve recover')" = 3 ]; do sleep 1; done`, "NATS has lost a log", "has 8080 199"},
		{"", "Take a store out of its cluster", "echo 4 >ids; gdsbench delete mine --ids ids"},
		{"", "Reshard", "has 8083 199"},
		{"stop shards-0 shards-1 replica joined-0", "Restore the whole cluster", "has 8081 200"},
	})
}
