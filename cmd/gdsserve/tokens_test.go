package main

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	dt "github.com/gdsembed/gdsembed/internal/devicetest"
)

func TestSIGHUPReadsTheTokensAgainUnlessTheyAreBroken(t *testing.T) {
	file := filepath.Join(t.TempDir(), "readers")
	dt.Check(t, os.WriteFile(file, []byte("old\n"), 0o600))
	p := start(t, "--root", t.TempDir(), "--read-token-file", file)
	for done, c := range []struct{ text, accepted, refused string }{
		{"new collections=a\r\n", "new", "old"}, {"old\nnew a\n", "new", "old"}, {"# none\n", "", "new"}, {"old\n", "old", "new"},
	} {
		dt.Check(t, os.WriteFile(file, []byte(c.text), 0o600))
		dt.Check(t, p.Process.Signal(syscall.SIGHUP))
		for deadline := time.Now().Add(time.Minute); strings.Count(p.logged(), "the tokens ") <= done && time.Now().Before(deadline); {
			time.Sleep(5 * time.Millisecond)
		}
		statuses := map[string]int{c.accepted: 200, c.refused: 401}
		statuses[""] = 401 // even when no token is left
		for token, want := range statuses {
			request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, p.url+"/collections", nil)
			dt.Check(t, err)
			request.Header.Set("Authorization", "Bearer "+token)
			response, err := http.DefaultClient.Do(request)
			dt.Check(t, err)
			if dt.Check(t, response.Body.Close()); response.StatusCode != want {
				t.Errorf("after the file became %q, the token %q got %d", c.text, token, response.StatusCode)
			}
		}
	}
}

func TestAVariableCannotLimitAToken(t *testing.T) {
	t.Setenv("TOKENS", "secret collections=a")
	if found, err := tokens("", "TOKENS", false); err == nil {
		t.Errorf("it gave the unlimited tokens %q", found)
	}
}
