package server

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"

	"github.com/gdsembed/gdsembed/internal/invalid"
	"github.com/gdsembed/gdsembed/server/internal/failure"
)

// access decides who may read and write.
type access struct {
	tokens      atomic.Pointer[grants]
	hosts       map[string]bool // Options.AllowedHosts, as hostName spells them
	readOnly    bool
	crossOrigin *http.CrossOriginProtection
}

func newAccess(o Options, hasCollections bool) (*access, error) {
	a := &access{hosts: map[string]bool{}, readOnly: o.ReadOnly, crossOrigin: http.NewCrossOriginProtection()}
	parsed, err := parseTokens(o.ReadTokens, o.WriteTokens, hasCollections)
	if err != nil {
		return nil, err
	}
	if len(parsed) == 0 {
		if o.ReadTokens != nil || o.WriteTokens != nil {
			return nil, invalid.Errorf("the lists of tokens are empty; to serve without tokens, leave both nil")
		}
		parsed = nil
	}
	a.tokens.Store(&parsed)
	for _, host := range o.AllowedHosts {
		if hostName(host) == "" || strings.ContainsAny(host, "/* ") {
			return a, invalid.Errorf("the allowed host %q must be one name or address, such as search.example.com", host)
		}
		a.hosts[hostName(host)] = true
	}
	return a, nil
}

// open reports whether requests need no token.
func (a *access) open() bool { return *a.tokens.Load() == nil }

// identify returns what a request's token may do, or why the request is refused.
//
// Without tokens, a web page could use its visitor's browser to reach a server on the visitor's network.
// Such a request either comes from another origin, or carries the page's own name as its Host because
// the page has pointed that name at this server (DNS rebinding). Both are refused.
func (a *access) identify(r *http.Request, writes bool) (g grant, err error) {
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	all := *a.tokens.Load()
	g, known := all[sha256.Sum256([]byte(token))]
	switch open := all == nil; {
	case !open && (!known || !strings.EqualFold(scheme, "Bearer")):
		err = fmt.Errorf("%w: send the header Authorization: Bearer TOKEN", failure.ErrUnauthenticated)
	case open && !a.answersTo(r):
		err = fmt.Errorf("%w: this server has no tokens, so it does not answer to the name %.100q; add the name with --allow-host", failure.ErrForbidden, hostName(r.Host))
	case (open || writes) && a.crossOrigin.Check(r) != nil:
		err = fmt.Errorf("%w: the request comes from a web page of another origin", failure.ErrForbidden)
	case writes && a.readOnly:
		err = fmt.Errorf("%w: this server is read-only", failure.ErrForbidden)
	case open:
		g = grant{unlimited, unlimited}
	case writes && len(g.writes) == 0:
		err = errReadToken
	}
	return g, err
}

// checkAnyToken allows any valid token. It guards what is the same for all collections, such as the schema.
func (a *access) checkAnyToken(r *http.Request) error {
	_, err := a.identify(r, false)
	return err
}

// checkUnlimited allows only a token that may read every collection. It guards the figures about the whole server.
func (a *access) checkUnlimited(r *http.Request) error {
	g, err := a.identify(r, false)
	return cmp.Or(err, g.allow(wholeServer, false))
}

// answersTo reports whether a request's Host is a loopback name, an allowed host, or the address at which
// the request arrived. A browser always sends a Host, so a request without one passes.
func (a *access) answersTo(r *http.Request) bool {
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

// guarded passes on only the requests that check allows.
func guarded(check func(*http.Request) error, next http.Handler, refuse func(http.ResponseWriter, *http.Request, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := check(r); err != nil {
			refuse(w, r, err)
			return
		}
		next.ServeHTTP(w, r)
	})
}
