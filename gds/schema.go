package gds

import (
	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/internal/base"
)

// Schema says which vectors and ids the store takes. For a store that was created empty it is zero, until
// any process commits the first put. It never changes after that.
func (e *Engine) Schema() base.Schema {
	if e.schema.Load() == nil {
		_ = e.whileOpen(func() error { return e.catchUp(e.life) }) // the next read reports a failure
	}
	if schema := e.schema.Load(); schema != nil {
		return *schema
	}
	return base.Schema{}
}

func (e *Engine) shape() index.Shape { return e.Schema().Shape }

// learnSchema takes the schema from a commit, before any call can read that commit.
func (e *Engine) learnSchema(info index.Info) {
	if e.schema.Load() == nil && info.Shape != (index.Shape{}) {
		e.cache.SetShape(info.Shape)
		e.schema.Store(&base.Schema{Shape: info.Shape, Named: info.Named})
	}
}

// answerWithoutDocuments answers a request to a store that has never had a put.
func answerWithoutDocuments(request *Request) (*Result, error) {
	if err := request.Check(index.Shape{}); err != nil {
		return nil, err
	}
	for _, keys := range request.Candidates {
		for i := 0; i < keys.Len() && !request.SkipMissing; i++ {
			if !keys.At(i).IsFiller() {
				return nil, base.NotFound(keys.At(i))
			}
		}
	}
	result := &Result{Counts: make([]int32, request.Queries.Len())}
	if count := request.Queries.Len(); !request.IsRerank() {
		result.ByCentroids, result.ByResiduals, result.ByRecords = make([]int64, count), make([]int64, count), make([]int64, count)
	}
	if request.Metadata.Wanted() {
		result.Metadata = []Metadata{}
	}
	return result, nil
}
