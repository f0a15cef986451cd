package gpusketch

import (
	"context"
	"errors"
	"log/slog"
	"sync"

	"github.com/gdsembed/gdsembed/device"
	"github.com/gdsembed/gdsembed/internal/sketch"
	"golang.org/x/sync/semaphore"
)

// Keeper keeps the sketch of the latest snapshot that was searched on the GPU. It is safe for
// concurrent use.
type Keeper struct {
	gpu GPU
	log *slog.Logger

	uploadTurn *semaphore.Weighted // guards the next three, and is taken before stateMu
	// unfinished is what the last upload got to, if it failed. The next goes on from there, so searches
	// whose deadlines are shorter than a whole upload still get it done.
	unfinished *Resident
	// These are the codebooks of a sketch that did not fit, and of one whose residuals did not.
	tooLarge, residualsTooLarge *sketch.Codebook

	stateMu sync.Mutex
	latest  *Resident // replaced only in an upload's turn
	shortOf string    // what the GPU last had no room for
}

// NewKeeper returns a keeper, which uses nothing of the GPU before its first Pin.
func NewKeeper(gpu GPU, log *slog.Logger) *Keeper {
	return &Keeper{gpu: gpu, log: log, uploadTurn: semaphore.NewWeighted(1)}
}

// Pin returns a snapshot's sketch, which stays on the GPU until its Release. It returns nil if the GPU
// has had no room for it, and tries again only once the sketch has been rebuilt.
func (k *Keeper) Pin(ctx context.Context, source Source) (*Resident, error) {
	if r := k.pinLatest(source.Version); r != nil {
		return r, nil
	}
	if k.uploadTurn.Acquire(ctx, 1) != nil {
		return nil, context.Cause(ctx)
	}
	defer k.uploadTurn.Release(1)
	if r := k.pinLatest(source.Version); r != nil || k.tooLarge == source.Codebook {
		return r, nil
	}

	if k.residualsTooLarge == source.Codebook {
		source.Residuals = nil
	} else {
		k.noteShortage("")
	}
	r := &Resident{gpu: k.gpu, version: source.Version}
	r.users.Store(1)
	err := r.load(ctx, source, k.latest, k.unfinished)
	if err == nil && source.Residuals != nil {
		if err = r.loadResiduals(ctx, source); errors.Is(err, device.ErrOutOfMemory) {
			k.log.Warn("the residuals do not fit the GPU, so searches read more records", "cause", err)
			k.noteShortage(ShortOfResiduals)
			k.residualsTooLarge, err = source.Codebook, r.dropResiduals()
		}
	}
	if err == nil {
		err = r.uploadTable()
	}
	err = errors.Join(err, k.unfinished.Release())
	k.unfinished = nil
	switch {
	case errors.Is(err, device.ErrOutOfMemory):
		k.log.Warn("the sketch does not fit the GPU, so the host searches it", "cause", err)
		k.noteShortage(ShortOfSketch)
		k.tooLarge = source.Codebook
		return nil, errors.Join(r.Release(), k.replaceLatest(nil))
	case err != nil:
		k.unfinished = r
		return nil, err
	case k.latest != nil && k.latest.version > r.version: // for a request that began before a commit
		return r, nil
	}
	if err := k.replaceLatest(r); err != nil {
		return nil, err
	}
	return k.pinLatest(source.Version), nil
}

// What a GPU can be short of room for.
const (
	ShortOfSketch    = "the sketch"
	ShortOfResiduals = "the residuals"
)

// ShortOf returns what the GPU had no room for at the latest upload, or "".
func (k *Keeper) ShortOf() string {
	k.stateMu.Lock()
	defer k.stateMu.Unlock()
	return k.shortOf
}

func (k *Keeper) noteShortage(what string) {
	k.stateMu.Lock()
	defer k.stateMu.Unlock()
	k.shortOf = what
}

func (k *Keeper) pinLatest(version uint64) *Resident {
	k.stateMu.Lock()
	defer k.stateMu.Unlock()
	if k.latest == nil || k.latest.version != version {
		return nil
	}
	k.latest.users.Add(1)
	return k.latest
}

func (k *Keeper) replaceLatest(next *Resident) error {
	k.stateMu.Lock()
	old := k.latest
	k.latest = next
	k.stateMu.Unlock()
	return old.Release()
}

// Close frees what the keeper holds. No call may be running. Nil is the host's, and holds nothing.
func (k *Keeper) Close() error {
	if k == nil {
		return nil
	}
	return errors.Join(k.unfinished.Release(), k.replaceLatest(nil))
}
