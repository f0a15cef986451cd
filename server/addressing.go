package server

import (
	"context"
	"net/http"
	"slices"

	"github.com/gdsembed/gdsembed/internal/invalid"
)

// collectionHeader names a request's collection, for gRPC clients that cannot put it in the path.
const collectionHeader = "Gdsembed-Collection"

// managing takes the place of a collection's name in admission, for the calls that create, list and delete collections.
const managing = "*"

// authorize fills in a ticket's grant and collection, or returns why the request is refused. It does not look at the disk.
func (s *Server) authorize(t *ticket, r *http.Request, rt route) (err error) {
	if t.grant, err = s.access.identify(r, rt.writes); err != nil {
		return err
	}
	if rt.manages { // the call checks the name, which may be in the body
		t.collection = managing
		return nil
	}
	names := slices.Clone(r.Header.Values(collectionHeader))
	if name := r.PathValue("name"); name != "" {
		names = append(names, name)
	}
	switch names = slices.Compact(names); {
	case s.root == nil && len(names) == 0:
		return t.grant.allow(wholeServer, rt.writes)
	case s.root == nil:
		return errNoRoot
	case len(names) != 1:
		return invalid.Errorf("this server has collections, so name exactly one: start the path with /collections/NAME, send the header %s, or give gdsembed.connect a collection", collectionHeader)
	}
	if err := checkName(names[0]); err != nil {
		return err
	}
	t.collection = names[0]
	return t.grant.allow(t.collection, rt.writes)
}

// findStore gives a ticket its store, and returns the context for the request.
func (s *Server) findStore(ctx context.Context, t *ticket, rt route) (context.Context, error) {
	if s.root == nil || rt.manages {
		t.store = s.store
		return ctx, nil
	}
	l, err := s.root.lease(ctx, t.collection, rt.long)
	if err != nil {
		return nil, err
	}
	t.store, t.leaveStore = l.store, func() {
		s.root.noteUse(l.collection, rt.writes)
		l.end()
	}
	return l.ctx, nil
}
