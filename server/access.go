package server

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"strings"

	"github.com/gdsembed/gdsembed/server/internal/failure"

	"github.com/gdsembed/gdsembed/internal/invalid"
)

// access says who may read and write.
type access struct {
	// mayWrite has each token by its hash, so the time that a lookup takes says nothing about a token.
	mayWrite    map[[sha256.Size]byte]bool
	readOnly    bool
	crossOrigin *http.CrossOriginProtection
}

func newAccess(o Options) (access, error) {
	a := access{map[[sha256.Size]byte]bool{}, o.ReadOnly, http.NewCrossOriginProtection()}
	add := func(tokens []string, writes bool) error {
		for _, token := range tokens {
			if token == "" || strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }) {
				return invalid.Errorf("a token must be printable ASCII without spaces")
			}
			a.mayWrite[sha256.Sum256([]byte(token))] = writes
		}
		return nil
	}
	if err := add(o.ReadTokens, false); err != nil {
		return a, err
	}
	return a, add(o.WriteTokens, true)
}

// open reports whether requests need no token.
func (a access) open() bool { return len(a.mayWrite) == 0 }

func (a access) check(r *http.Request, writes bool) error {
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	mayWrite, known := a.mayWrite[sha256.Sum256([]byte(token))]
	switch {
	case !a.open() && (!known || !strings.EqualFold(scheme, "Bearer")):
		return fmt.Errorf("%w: send the header Authorization: Bearer TOKEN", failure.ErrUnauthenticated)
	case !writes:
		return nil
	case a.readOnly:
		return fmt.Errorf("%w: this server is read-only", failure.ErrForbidden)
	case !a.open() && !mayWrite:
		return fmt.Errorf("%w: this token only reads", failure.ErrForbidden)
	case a.crossOrigin.Check(r) != nil: // any web page could otherwise write to a server on its reader's machine
		return fmt.Errorf("%w: a page from another origin may not write", failure.ErrForbidden)
	}
	return nil
}

func (a access) forReaders(next http.Handler, refuse func(http.ResponseWriter, *http.Request, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := a.check(r, false); err != nil {
			refuse(w, r, err)
			return
		}
		next.ServeHTTP(w, r)
	})
}
