package server

import (
	"crypto/sha256"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"

	"github.com/gdsembed/gdsembed/internal/invalid"
	"github.com/gdsembed/gdsembed/server/internal/failure"
)

// access decides who may read and write.
type access struct {
	// mayWrite is keyed by each token's hash, so the time that a lookup takes says nothing about a token.
	mayWrite    map[[sha256.Size]byte]bool
	hosts       map[string]bool // Options.AllowedHosts, as hostName spells them
	readOnly    bool
	crossOrigin *http.CrossOriginProtection
}

func newAccess(o Options) (access, error) {
	a := access{map[[sha256.Size]byte]bool{}, map[string]bool{}, o.ReadOnly, http.NewCrossOriginProtection()}
	for writes, tokens := range map[bool][]string{false: o.ReadTokens, true: o.WriteTokens} {
		for _, token := range tokens {
			if token == "" || strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }) {
				return a, invalid.Errorf("a token must be printable ASCII without spaces")
			}
			hash := sha256.Sum256([]byte(token))
			a.mayWrite[hash] = a.mayWrite[hash] || writes
		}
	}
	if a.open() && (o.ReadTokens != nil || o.WriteTokens != nil) {
		return a, invalid.Errorf("the lists of tokens are empty; to serve without tokens, leave both nil")
	}
	for _, host := range o.AllowedHosts {
		if hostName(host) == "" || strings.ContainsAny(host, "/* ") {
			return a, invalid.Errorf("the allowed host %q must be one name or address, such as search.example.com", host)
		}
		a.hosts[hostName(host)] = true
	}
	return a, nil
}

// open reports whether requests need no token.
func (a access) open() bool { return len(a.mayWrite) == 0 }

// check returns why a request is refused, or nil.
//
// Without tokens, a web page could use its visitor's browser to reach a server on the visitor's network.
// Such a request either comes from another origin, or carries the page's own name as its Host because
// the page has pointed that name at this server (DNS rebinding). Both are refused.
func (a access) check(r *http.Request, writes bool) error {
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	mayWrite, known := a.mayWrite[sha256.Sum256([]byte(token))]
	switch {
	case !a.open() && (!known || !strings.EqualFold(scheme, "Bearer")):
		return fmt.Errorf("%w: send the header Authorization: Bearer TOKEN", failure.ErrUnauthenticated)
	case a.open() && !a.answersTo(r):
		return fmt.Errorf("%w: this server has no tokens, so it does not answer to the name %.100q; add the name with --allow-host", failure.ErrForbidden, hostName(r.Host))
	case (a.open() || writes) && a.crossOrigin.Check(r) != nil:
		return fmt.Errorf("%w: the request comes from a web page of another origin", failure.ErrForbidden)
	case writes && a.readOnly:
		return fmt.Errorf("%w: this server is read-only", failure.ErrForbidden)
	case writes && !a.open() && !mayWrite:
		return fmt.Errorf("%w: this token may only read", failure.ErrForbidden)
	}
	return nil
}

// answersTo reports whether a request's Host is a loopback name, an allowed host, or the address at which
// the request arrived. A browser always sends a Host, so a request without one passes.
func (a access) answersTo(r *http.Request) bool {
	name := hostName(r.Host)
	if r.Host == "" || name == "localhost" || strings.HasSuffix(name, ".localhost") || a.hosts[name] {
		return true
	}
	ip := net.ParseIP(name)
	local, isTCP := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr)
	return ip.IsLoopback() || ip.IsUnspecified() || isTCP && ip.Equal(local.IP)
}

// hostName returns a host in lower case, without its port, brackets or final dot.
func hostName(host string) string {
	if net.ParseIP(host) == nil { // the end of a bare IPv6 address would look like a port
		host = (&url.URL{Host: host}).Hostname()
	}
	return strings.ToLower(strings.TrimSuffix(host, "."))
}

// forReaders passes on only the requests that may read.
func (a access) forReaders(next http.Handler, refuse func(http.ResponseWriter, *http.Request, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := a.check(r, false); err != nil {
			refuse(w, r, err)
			return
		}
		next.ServeHTTP(w, r)
	})
}
