package snapshot

import (
	"context"
	"io"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/image"
	"github.com/sandlot-rl/sandlot/internal/image/delta"
)

// stackDirs returns the directories of a root, bottom first. The snapshot may be nil.
func (s *Store) stackDirs(r *reader, lease *image.Lease, snap *Snapshot) (dirs []string) {
	for _, layer := range lease.Layers {
		dirs = append(dirs, layer.Dir)
	}
	if dirs = append(dirs, s.platform); snap == nil {
		return dirs
	}
	return append(dirs, r.dirs(snap.layers)...)
}

// compare calls use with the stacks of from, or of the image if that is nil, and of s.
func (s *Snapshot) compare(ctx context.Context, from *Snapshot, use func(before, after []string) error) error {
	for _, snap := range [...]*Snapshot{s, from} {
		if err := snap.Recall(ctx); err != nil {
			return err
		}
	}
	var r reader
	defer r.close()
	if before, after := s.store.stackDirs(&r, s.image, from), s.store.stackDirs(&r, s.image, s); r.err == nil {
		began := time.Now()
		return s.image.Explain(use(before, after), began)
	}
	return r.err
}

// Inspect calls use with the directories, bottom first, of the snapshot's image and of the snapshot.
func (s *Snapshot) Inspect(ctx context.Context, use func(image, files []string) error) error {
	return s.compare(ctx, nil, use)
}

// Except returns, held, an unlisted snapshot of the files that has what its image does at some paths.
func (s *Snapshot) Except(ctx context.Context, id string, undone map[string]bool) (*Snapshot, error) {
	ctx, stop := s.store.guardSpace(ctx)
	defer stop()
	draft, err := s.store.parts.Begin(roomFor(s.layers.bytes()))
	if err != nil {
		return nil, typed(err)
	}
	defer draft.Abort()
	r := *s.Record()
	r.ID, r.Memory, r.Stack, r.Dumps = id, false, nil, nil
	if err := s.compare(ctx, nil, func(before, after []string) error {
		stats, err := delta.FlattenExcept(ctx, draft.Dir(), before, after[len(before):], undone)
		if err != nil {
			return err
		}
		return r.Stack.commit(draft, piece{Bytes: stats.DiskBytes, HasLinks: stats.HasLinks})
	}); api.CodeOf(context.Cause(ctx)) != "" && err != nil {
		return nil, context.Cause(ctx)
	} else if err != nil {
		return nil, typed(err)
	}
	snap, err := s.store.finish(&r, false)
	return snap, typed(err)
}

// maxDiffBytes bounds the paths of one reply, which a workload can make long.
const maxDiffBytes = 128 << 20

// Diff lists up to limit of the changes beneath a path since from, a snapshot of the same image or nil.
func (s *Snapshot) Diff(ctx context.Context, from *Snapshot, under string, limit int) (*api.Diff, error) {
	diff, bytes := &api.Diff{Changes: []api.Change{}}, 0
	add := func(path string, kind api.ChangeKind) bool {
		bytes += len(path)
		if diff.Truncated = len(diff.Changes) == limit || bytes > maxDiffBytes; diff.Truncated {
			return false
		}
		diff.Changes = append(diff.Changes, ChangeAt(path, kind))
		return true
	}
	if err := s.compare(ctx, from, func(before, after []string) error { return delta.Diff(ctx, before, after, under, add) }); err != nil {
		return nil, err
	}
	return diff, nil
}

// ChangeAt takes a path of any bytes.
func ChangeAt(path string, kind api.ChangeKind) api.Change {
	change := api.Change{Path: strings.ToValidUTF8(path, "\uFFFD"), Kind: kind}
	if !utf8.ValidString(path) {
		change.RawPath = []byte(path)
	}
	return change
}

// WriteLayer writes the snapshot's files as one OCI layer for its image.
func (s *Snapshot) WriteLayer(ctx context.Context, w io.Writer) error {
	return s.compare(ctx, nil, func(before, after []string) error { return delta.WriteTar(ctx, w, before, after) })
}
