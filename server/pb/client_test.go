package pb

import (
	"context"
	"testing"
	"time"
)

func TestEachWriteGetsAKeyAndItsContextsDeadline(t *testing.T) {
	ctx, cancel := context.WithDeadline(t.Context(), time.Unix(1e10, 5e8))
	defer cancel()
	request := &DeleteRequest{Ids: &Ids{Numbers: []int64{7}}, SkipMissing: true}
	first, second := stamp(ctx, request), stamp(t.Context(), request)
	if first.Deadline != 1e10+0.5 || second.Deadline != 0 || first.IdempotencyKey == second.IdempotencyKey || first.Ids != request.Ids || !first.SkipMissing {
		t.Errorf("got %v and %v", first, second)
	}
	if own := stamp(ctx, &PutRequest{IdempotencyKey: "own", Deadline: 1}); own.IdempotencyKey != "own" || own.Deadline != 1 || request.IdempotencyKey != "" {
		t.Errorf("got %v, and the caller's request is now %v", own, request)
	}
}
