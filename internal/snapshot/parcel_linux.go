package snapshot

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/image"
	"github.com/sandlot-rl/sandlot/internal/image/delta"
	"github.com/sandlot-rl/sandlot/internal/image/tier"
	"github.com/sandlot-rl/sandlot/internal/pattern"
)

// Parcel is all that another store needs to have a snapshot, but for the files, which it asks for tree by tree. It travels as JSON.
type Parcel struct {
	Record Record        `json:"record"`
	Image  *image.Parcel `json:"image"`
}

// name is the same for a part and all its copies.
func (p piece) name() string { return cmp.Or(p.CopyOf, p.PartID) }

// Parcel describes a held snapshot.
func (s *Snapshot) Parcel() *Parcel {
	p := &Parcel{Record: *s.Record(), Image: s.image.Parcel()}
	p.Image.Image = nil // the name may have moved on
	return p
}

// Trees lists what a receiver that has nothing asks for. It gets lazy layers from where they came.
func (p *Parcel) Trees() (names []string) {
	for _, l := range p.Image.Layers {
		if len(l.Sources) == 0 {
			names = append(names, l.ID)
		}
	}
	for _, piece := range slices.Concat(p.Record.Stack, p.Record.Dumps) {
		names = append(names, piece.name())
	}
	return names
}

// Send writes one of a held snapshot's trees, or of its image's, in the clear.
func (s *Snapshot) Send(ctx context.Context, tree string, w io.Writer) error {
	r := s.Record()
	all := slices.Concat(r.Stack, r.Dumps)
	i := slices.IndexFunc(all, func(p piece) bool { return p.name() == tree })
	if i < 0 {
		return s.store.images.SendLayer(ctx, tree, w)
	}
	if err := s.Recall(ctx); err != nil {
		return err
	}
	dir, done, err := all[i].part.Open()
	if err != nil {
		return err
	}
	defer done()
	return tier.Send(ctx, w, tree, delta.PackSource{Dir: dir})
}

// idPattern matters as an ID becomes the name of a file.
var idPattern = pattern.Lazy(`^[a-z0-9-]{1,64}$`)

// Receive returns a parcel's snapshot held, and all on disk. If it is new here it is not listed, and only what the store lacks is copied.
func (s *Store) Receive(ctx context.Context, p *Parcel, from image.LayerSource) (*Snapshot, error) {
	switch r := &p.Record; {
	case r.Version > recordVersion:
		return nil, api.Errorf(api.CodeHostUnsupported, "a snapshot was sent in format %d and this release reads up to %d: run one release on all nodes", r.Version, recordVersion)
	case !idPattern().MatchString(r.ID) || p.Image == nil || r.Memory && len(r.Dumps) == 0:
		return nil, api.Errorf(api.CodeInternal, "the description of snapshot %.64q is malformed", r.ID)
	case r.Encrypted && !s.encrypts:
		return nil, api.Errorf(api.CodeKeyUnavailable, "snapshot %s is encrypted, and this node has no --encryption-key-file", r.ID)
	}
	done, err := s.awaitTurn(ctx, p.Record.ID)
	if err != nil {
		return nil, err
	}
	defer done()
	snap := s.Hold(p.Record.ID)
	if snap == nil {
		snap, err = s.receive(ctx, p, from)
	}
	if err == nil {
		err = snap.Recall(ctx)
	}
	if err != nil {
		snap.Release()
		return nil, fmt.Errorf("copy snapshot %s: %w", p.Record.ID, typed(err))
	}
	return snap, nil
}

// awaitTurn lets those who want the same snapshot share one transfer.
func (s *Store) awaitTurn(ctx context.Context, id string) (done func(), _ error) {
	for mine := make(chan struct{}); ; {
		other, taken := s.receiving.LoadOrStore(id, mine)
		if !taken {
			return func() {
				s.receiving.Delete(id)
				close(mine)
			}, nil
		}
		select {
		case <-other.(chan struct{}):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (s *Store) receive(ctx context.Context, p *Parcel, from image.LayerSource) (*Snapshot, error) {
	ctx, stop := s.guardSpace(ctx)
	defer stop()
	layers, err := s.images.ReceiveLayers(ctx, p.Image, from)
	if err != nil {
		return nil, err
	}
	defer layers.Release()
	r := p.Record
	r.Stack, r.Dumps, r.Encrypted = s.reuse(r.Stack), s.reuse(r.Dumps), s.encrypts
	copies, copying := errgroup.WithContext(ctx)
	copies.SetLimit(parallelRecalls)
	for _, ps := range [...]pieces{r.Stack, r.Dumps} {
		for i := range ps {
			if ps[i].part == nil {
				copies.Go(func() error { return s.receivePart(copying, &ps[i], from) })
			}
		}
	}
	if err := copies.Wait(); err != nil {
		slices.Concat(r.Stack, r.Dumps).release()
		return nil, cmp.Or(context.Cause(ctx), err)
	}
	return s.finish(&r, false)
}

// reuse returns another store's pieces as this one's, and holds the layers that it has already.
func (s *Store) reuse(theirs pieces) pieces {
	ours := make(pieces, len(theirs))
	s.mu.Lock()
	defer s.mu.Unlock()
	for i, p := range theirs {
		ours[i] = piece{CopyOf: p.name(), Bytes: p.Bytes, HasLinks: p.HasLinks}
		for _, snap := range s.byID {
			j := slices.IndexFunc(snap.layers, func(own piece) bool { return own.name() == p.name() })
			if j >= 0 && snap.Record().Encrypted == s.encrypts {
				ours[i] = snap.layers[j : j+1].hold()[0]
				break
			}
		}
	}
	return ours
}

func (s *Store) receivePart(ctx context.Context, p *piece, from image.LayerSource) error {
	draft, err := s.parts.Begin(roomFor(p.Bytes))
	if err != nil {
		return err
	}
	defer draft.Abort()
	stream, err := from(ctx, p.CopyOf)
	if err != nil {
		return err
	}
	defer stream.Close()
	if _, err := tier.Receive(ctx, draft.Dir(), p.CopyOf, stream); err != nil {
		return err
	}
	if p.part, err = draft.Commit(); err == nil {
		p.PartID = p.part.ID()
	}
	return err
}
