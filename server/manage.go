package server

import (
	"context"
	"io"
	"net/http"
	"strings"

	"github.com/gdsembed/gdsembed/internal/invalid"
	"github.com/gdsembed/gdsembed/server/pb"
)

var errNoRoot = invalid.Errorf("this server has a single store, and no collections; gdsserve --root serves collections")

// manager is the front end for the calls that create, list and delete collections.
type manager struct{ root *root }

func (m manager) mayChange(ctx context.Context, name string) error {
	if m.root == nil {
		return errNoRoot
	}
	if err := checkName(name); err != nil {
		return err
	}
	return ticketOf(ctx).grant.allow(name, true)
}

func (m manager) CreateCollection(ctx context.Context, r *pb.CreateCollectionRequest) (*pb.CreateCollectionResponse, error) {
	if err := m.mayChange(ctx, r.Name); err != nil {
		return nil, err
	}
	created, err := m.root.create(ctx, r.Name)
	return &pb.CreateCollectionResponse{Created: created}, err
}

func (m manager) DeleteCollection(ctx context.Context, r *pb.DeleteCollectionRequest) (*pb.DeleteCollectionResponse, error) {
	if err := m.mayChange(ctx, r.Name); err != nil {
		return nil, err
	}
	return new(pb.DeleteCollectionResponse), m.root.delete(ctx, r.Name)
}

func (m manager) ListCollections(ctx context.Context, _ *pb.ListCollectionsRequest) (*pb.ListCollectionsResponse, error) {
	if m.root == nil {
		return nil, errNoRoot
	}
	names, err := m.root.list(ticketOf(ctx).grant.reads)
	response := &pb.ListCollectionsResponse{Collections: []*pb.Collection{}}
	for _, name := range names {
		response.Collections = append(response.Collections, &pb.Collection{Name: name})
	}
	return response, err
}

// withoutArguments refuses a request that has a query or fields. Otherwise a client that meant to delete
// some documents would lose the whole collection.
func withoutArguments(answer func(*http.Request) (any, error)) http.Handler {
	return answering(func(r *http.Request) (any, error) {
		body, err := io.ReadAll(r.Body)
		if text := strings.Join(strings.Fields(string(body)), ""); err != nil || r.URL.RawQuery != "" || text != "" && text != "{}" {
			return nil, invalid.Errorf("this route is for whole collections, and takes no body or query; for documents, post to /collections/NAME/put or /collections/NAME/delete")
		}
		return answer(r)
	})
}

func (m manager) createJSON(r *http.Request) (any, error) {
	response, err := m.CreateCollection(r.Context(), &pb.CreateCollectionRequest{Name: r.PathValue("name")})
	return map[string]bool{"created": response.GetCreated()}, err
}

func (m manager) deleteJSON(r *http.Request) (any, error) {
	return m.DeleteCollection(r.Context(), &pb.DeleteCollectionRequest{Name: r.PathValue("name")})
}

func (m manager) listJSON(r *http.Request) (any, error) {
	response, err := m.ListCollections(r.Context(), nil)
	return map[string]any{"collections": response.GetCollections()}, err
}
