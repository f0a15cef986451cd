package server

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"github.com/gdsembed/gdsembed/internal/invalid"
	"github.com/gdsembed/gdsembed/server/internal/failure"
)

// ScopePrefix starts the list of collections that may follow a token. See [Options.ReadTokens].
const ScopePrefix = "collections="

// wholeServer stands for a collection's name where a request concerns the server, or its only store.
const wholeServer = ""

// scope lists names of collections. A name that ends in * stands for all the names with that beginning.
type scope []string

var unlimited = scope{"*"}

func (s scope) has(name string) bool {
	return slices.ContainsFunc(s, func(pattern string) bool {
		start, isPrefix := strings.CutSuffix(pattern, "*")
		return name == pattern || isPrefix && strings.HasPrefix(name, start)
	})
}

var errReadToken = fmt.Errorf("%w: this token may only read", failure.ErrForbidden)

// grant is what a token may do.
type grant struct{ reads, writes scope }

// allow returns why a request is refused, or nil. The answer does not depend on which collections exist.
func (g grant) allow(name string, writes bool) error {
	switch {
	case !g.reads.has(name):
		return fmt.Errorf("%w: this token is limited to the collections %s", failure.ErrForbidden, strings.Join(g.reads, ","))
	case writes && !g.writes.has(name):
		return errReadToken
	}
	return nil
}

// grants is keyed by each token's hash, so the time that a lookup takes says nothing about a token. It is nil
// on a server that needs no token. Empty grants refuse everyone.
type grants map[[sha256.Size]byte]grant

// parseTokens reads the lists of Options. Its errors never quote an entry, which holds a secret.
func parseTokens(readers, writers []string, allowScopes bool) (grants, error) {
	all := grants{}
	for i, entry := range slices.Concat(readers, writers) {
		token, collections, err := parseToken(entry)
		if err == nil && !allowScopes && !collections.has(wholeServer) {
			err = invalid.Errorf("it is limited to some collections, but this server has a single store; use --root")
		}
		writes := i >= len(readers)
		if err != nil && writes {
			return nil, fmt.Errorf("write token %d: %w", i-len(readers)+1, err)
		} else if err != nil {
			return nil, fmt.Errorf("read token %d: %w", i+1, err)
		}
		hash := sha256.Sum256([]byte(token))
		g := all[hash]
		if g.reads = append(g.reads, collections...); writes {
			g.writes = append(g.writes, collections...)
		}
		all[hash] = g
	}
	return all, nil
}

func parseToken(entry string) (token string, collections scope, _ error) {
	token, list, isLimited := strings.Cut(strings.ReplaceAll(entry, "\t", " "), " "+ScopePrefix)
	if isLimited {
		token = strings.TrimRight(token, " ")
	}
	if token == "" || strings.Contains(token, ScopePrefix) || strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return "", nil, invalid.Errorf("a token must be printable ASCII without spaces, and only a space and %sA,B may follow it", ScopePrefix)
	}
	if !isLimited {
		return token, unlimited, nil
	}
	for pattern := range strings.SplitSeq(list, ",") {
		pattern = strings.TrimSpace(pattern)
		if err := checkName(strings.TrimSuffix(pattern, "*")); err != nil && pattern != "*" {
			return "", nil, err
		}
		collections = append(collections, pattern)
	}
	return token, collections, nil
}

// SetTokens replaces Options.ReadTokens and Options.WriteTokens. If it fails, the old tokens stay. Two empty lists
// revoke every token, so that the server refuses everyone. They are an error if the server has never had tokens.
func (s *Server) SetTokens(readTokens, writeTokens []string) error {
	if len(readTokens)+len(writeTokens) == 0 && s.access.open() {
		return invalid.Errorf("there are no tokens")
	}
	parsed, err := parseTokens(readTokens, writeTokens, s.root != nil)
	if err == nil {
		s.access.tokens.Store(&parsed)
	}
	return err
}
