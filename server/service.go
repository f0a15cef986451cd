package server

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/gdsembed/gdsembed/server/internal/check"
	"github.com/gdsembed/gdsembed/server/internal/failure"

	"github.com/gdsembed/gdsembed/device"
	"github.com/gdsembed/gdsembed/gds"
	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/internal/flat"
	"github.com/gdsembed/gdsembed/internal/invalid"
	"github.com/gdsembed/gdsembed/server/pb"
)

// service is the calls of gdsembed.proto, on this server's store.
type service struct{ *Server }

func (s *service) Search(ctx context.Context, r *pb.SearchRequest) (*pb.Hits, error) {
	e := s.store.use()
	defer e.done()
	queries, queriesErr := check.Queries(r.Queries, e.Shape, r.ClsWeight)
	only, onlyErr := check.IDs("only", r.Only)
	exclude, excludeErr := check.IDs("exclude", r.Exclude)
	hits := cmp.Or(r.TopK, check.DefaultTop) * int64(len(queries))
	err := cmp.Or(queriesErr, onlyErr, excludeErr, check.SearchHits(r.TopK, len(queries)), check.Within("shortlist", r.Shortlist, 0, check.MaxShortlist))
	if err != nil {
		return nil, err
	}
	if err := ticketOf(ctx).reserve(check.IDBytes * (hits + r.Shortlist + int64(only.Len()+exclude.Len()))); err != nil {
		return nil, err
	}
	options := gds.SearchOptions{TopK: int(r.TopK), CLSWeight: r.ClsWeight, Shortlist: int(r.Shortlist), Exact: r.Exact}
	if r.Only != nil {
		options.Only = e.Set(only)
	}
	if r.Exclude != nil {
		options.Except = e.Set(exclude)
	}
	return wireHits(e.Search(ctx, queries, options))
}

func (s *service) Rerank(ctx context.Context, r *pb.RerankRequest) (*pb.Hits, error) {
	e := s.store.use()
	defer e.done()
	queries, queriesErr := check.Queries(r.Queries, e.Shape, r.ClsWeight)
	candidates, idsErr := check.IDs("candidates", r.Candidates)
	err := cmp.Or(queriesErr, idsErr, check.Within("top_k", r.TopK, 0, math.MaxInt64), check.Within("depth", r.Depth, 0, math.MaxInt64),
		check.Within("shortlist", r.Shortlist, gds.AutoShortlist, check.MaxIDs), check.Within("the number of lengths", int64(len(r.Lengths)), 0, check.MaxQueries))
	if err != nil {
		return nil, err
	}
	if r.Shortlist != 0 && r.TopK == 0 {
		return nil, invalid.Errorf("a shortlist needs a top_k")
	}
	if err := ticketOf(ctx).reserve(check.IDBytes * int64(candidates.Len())); err != nil {
		return nil, err
	}
	hits, err := e.Rerank(ctx, queries, candidates, check.CandidateLengths(r, len(queries)), gds.RerankOptions{
		TopK: int(r.TopK), CLSWeight: r.ClsWeight, Depth: int(r.Depth), SkipMissing: r.SkipMissing, Shortlist: int(r.Shortlist),
	})
	if errors.Is(err, gds.ErrNotFound) {
		err = check.UnknownCandidate(err)
	}
	return wireHits(hits, err)
}

func wireHits(h flat.Hits, err error) (*pb.Hits, error) {
	if err != nil {
		return nil, err
	}
	hits := &pb.Hits{Ids: &pb.Ids{Numbers: h.IDs.Numbers, Names: h.IDs.Names}, Scores: h.Scores, Lengths: h.Lengths}
	if slices.Contains(h.Scored, false) {
		hits.Scored = h.Scored
	}
	return hits, nil
}

func (s *service) Explain(ctx context.Context, r *pb.ExplainRequest) (_ *pb.ExplainResponse, err error) {
	e := s.store.use()
	defer e.done()
	queries, queriesErr := check.Queries(r.Query, e.Shape, new(float32(0)))
	id, idErr := check.IDs("id", r.Id)
	if err := cmp.Or(queriesErr, idErr, check.Within("the number of queries", int64(len(queries)), 1, 1), check.Within("the number of ids", int64(id.Len()), 1, 1)); err != nil {
		return nil, err
	}
	if _, err := reserveDocuments(ctx, e.Engine, id); err != nil {
		return nil, check.InField("id", err)
	}
	response := new(pb.ExplainResponse)
	response.Tokens, response.Similarities, err = e.Explain(ctx, queries[0], id)
	return response, err
}

// reserveDocuments sets memory aside for reading documents, and returns the engine's numbers for them.
func reserveDocuments(ctx context.Context, e *flat.Engine, ids flat.IDs) ([]int64, error) {
	numbers, lengths, err := e.KnownLengths(ids)
	if err != nil {
		return nil, err
	}
	bytes, err := check.GetBytes(e.Shape, lengths)
	if err != nil {
		return nil, err
	}
	return numbers, ticketOf(ctx).reserve(check.GetCopies * bytes)
}

func (s *service) Get(ctx context.Context, r *pb.GetRequest) (*pb.Vectors, error) {
	e := s.store.use()
	defer e.done()
	ids, err := check.IDs("ids", r.Ids)
	if err != nil {
		return nil, err
	}
	if r.LengthsOnly && r.SkipMissing {
		lengths, err := lengthsOrMissing(e.Engine, ids)
		return &pb.Vectors{Lengths: lengths}, err
	}
	if r.LengthsOnly {
		_, lengths, err := e.KnownLengths(ids)
		return &pb.Vectors{Lengths: lengths}, check.InField("ids", err)
	}
	numbers, err := reserveDocuments(ctx, e.Engine, ids)
	if err != nil {
		return nil, check.InField("ids", err)
	}
	batch, err := e.Read(ctx, numbers)
	if err != nil {
		return nil, err
	}
	cls, clsErr := download(batch.CLS, e.Shape.CLS)
	bow, bowErr := download(batch.BOW, e.Shape.BOW)
	return &pb.Vectors{Cls: cls, Bow: bow, Lengths: batch.Lengths}, errors.Join(clsErr, bowErr, batch.Release())
}

// lengthsOrMissing returns each document's number of tokens, or -1 for an unknown id.
func lengthsOrMissing(e *flat.Engine, ids flat.IDs) (lengths []int32, _ error) {
	for _, name := range ids.Strings() {
		_, length, err := e.KnownLengths(flat.IDs{Names: []string{name}})
		if errors.Is(err, gds.ErrNotFound) {
			length = []int32{-1}
		} else if err != nil {
			return nil, err
		}
		lengths = append(lengths, length[0])
	}
	return lengths, nil
}

func download(buffer device.Buffer, width int) (*pb.Matrix, error) {
	if width == 0 {
		return nil, nil
	}
	m := &pb.Matrix{Values: make([]byte, buffer.Size()), Width: int32(width), Half: true}
	return m, buffer.Download(m.Values)
}

func (s *service) Info(_ context.Context, r *pb.InfoRequest) (*pb.InfoResponse, error) {
	if r.Refresh {
		if err := s.store.refresh(); err != nil {
			return nil, err
		}
	}
	e := s.store.use()
	defer e.done()
	info := e.Info()
	infoJSON, infoErr := json.Marshal(struct {
		gds.Info
		Disk index.Space `json:"disk"`
	}{info, s.store.disk()})
	statsJSON, statsErr := json.Marshal(e.Stats())
	return &pb.InfoResponse{
		Documents: info.Store.Documents, Generation: info.Store.Generation, ClsWidth: int32(e.Shape.CLS), BowWidth: int32(e.Shape.BOW),
		StringIds: e.Named, InfoJson: string(infoJSON), StatsJson: string(statsJSON),
	}, errors.Join(infoErr, statsErr)
}

func (s *service) Put(ctx context.Context, r *pb.PutRequest) (*pb.PutResponse, error) {
	ids, err := check.IDs("ids", r.Ids)
	if err != nil {
		return nil, err
	}
	if err := ticketOf(ctx).reserve(check.IDBytes * int64(ids.Len())); err != nil {
		return nil, err
	}
	return new(pb.PutResponse), s.commits.commit(ctx, ids, func(e *flat.Engine) (change, error) {
		docs, err := check.Documents(ids, r.Documents, e.Shape, e.Named)
		return func(w *index.Writer) (err error) {
			for i := 0; i < len(docs) && err == nil; i++ {
				err = w.Put(docs[i])
			}
			return err
		}, err
	})
}

func (s *service) Delete(ctx context.Context, r *pb.DeleteRequest) (*pb.DeleteResponse, error) {
	ids, err := check.IDs("ids", r.Ids)
	if err != nil {
		return nil, err
	}
	if err := ticketOf(ctx).reserve(check.IDBytes * int64(ids.Len())); err != nil {
		return nil, err
	}
	present := make([]bool, ids.Len())
	remove := func(w *index.Writer) error {
		for i, name := range ids.Strings() {
			err := w.DeleteName(name)
			if err != nil && (!r.SkipMissing || !errors.Is(err, index.ErrNotFound)) {
				return check.InField("ids", err)
			}
			present[i] = err == nil
		}
		return nil
	}
	if err := s.commits.commit(ctx, ids, func(*flat.Engine) (change, error) { return remove, nil }); err != nil {
		return nil, err
	}
	return &pb.DeleteResponse{Present: present}, nil
}

func (s *service) Compact(ctx context.Context, r *pb.CompactRequest) (*pb.CompactResponse, error) {
	return new(pb.CompactResponse), s.compact(ctx, flat.Order(r.Cluster))
}

func (s *service) Snapshot(ctx context.Context, _ *pb.SnapshotRequest) (*pb.SnapshotResponse, error) {
	if s.options.SnapshotDir == "" {
		return nil, fmt.Errorf("%w: the operator has set no folder for snapshots", failure.ErrForbidden)
	}
	if err := os.MkdirAll(s.options.SnapshotDir, 0o777); err != nil {
		return nil, err
	}
	e := s.store.use()
	defer e.done()
	name := time.Now().UTC().Format("20060102T150405.000000Z")
	return &pb.SnapshotResponse{Name: name}, e.Snapshot(ctx, filepath.Join(s.options.SnapshotDir, name))
}
