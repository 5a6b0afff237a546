//go:build linux

package image

import (
	"context"
	"fmt"
	"io"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/image/layer"
	"github.com/sandlot-rl/sandlot/internal/image/tier"
	"github.com/sandlot-rl/sandlot/internal/image/trust"
)

// LayerSource opens what another store's SendLayer writes. That store is trusted as this one is.
type LayerSource func(ctx context.Context, layerID string) (io.ReadCloser, error)

// Receive stores a parcel's image under its name, as it was in the other store, and leases it. The policy
// judges it as any arrival. Wanted, unless nil, is asked at the last moment, with all changes to names held up:
// its error leaves the store as it was.
func (s *Store) Receive(ctx context.Context, p *Parcel, from LayerSource, wanted func() error) (*Lease, error) {
	lease, err := s.receive(ctx, p, from, wanted)
	if err != nil {
		return nil, typed("copy an image from another node", err)
	}
	return lease, nil
}

func (s *Store) receive(ctx context.Context, p *Parcel, from LayerSource, wanted func() error) (*Lease, error) {
	if err := p.check(); err != nil {
		return nil, err
	} else if p.Image == nil || p.Image.Source == sourceBuiltin {
		return nil, invalid("it has no name that this node can give it")
	}
	rec := *p.Image
	if rec.Copied, rec.origins = true, p.origins(); wanted != nil {
		rec.wanted = func(*record) error { return wanted() }
	}
	if err := s.trust.checkOrigins(rec.origins); err != nil && rec.Source != sourceStep {
		return nil, err
	}
	ctx, end, err := s.begin(ctx)
	if err != nil {
		return nil, err
	}
	defer end()
	defer s.retainDossier(rec.ID)()
	return s.assemble(&meter{}, func(a *assembly) (*record, error) {
		if err := a.fromParcel(ctx, p, from); err != nil {
			return nil, err
		}
		if err := s.stackFrom(&rec, a.pinned); err != nil {
			return nil, err
		}
		return &rec, s.adoptDossiers(p)
	})
}

// stackFrom finds the layers of a record that has come from another store.
func (s *Store) stackFrom(r *record, pinned []*storedLayer) error {
	var stack []*storedLayer
	for _, id := range r.LayerIDs {
		i := slices.IndexFunc(pinned, func(l *storedLayer) bool { return l.ID == id })
		if i < 0 {
			return invalid("its layer %.100q was not listed", id)
		}
		stack = append(stack, pinned[i])
	}
	s.setStack(r, stack)
	return nil
}

// ReceiveLayers stores a parcel's layers and what is known of its images, also through a power cut, and names
// nothing. They stay until the lease is released, so Hold and Regain them first. The lease is good for nothing else.
func (s *Store) ReceiveLayers(ctx context.Context, p *Parcel, from LayerSource) (*Lease, error) {
	lease, err := s.receiveLayers(ctx, p, from)
	if err != nil {
		return nil, typed("copy layers from another node", err)
	}
	return lease, nil
}

func (s *Store) receiveLayers(ctx context.Context, p *Parcel, from LayerSource) (*Lease, error) {
	if err := p.check(); err != nil {
		return nil, err
	}
	ctx, end, err := s.begin(ctx)
	if err != nil {
		return nil, err
	}
	defer end()
	a, lease := &assembly{store: s, progress: &meter{}}, s.hold("", nil)
	for _, d := range p.Dossiers { // a dossier stays while its image is held
		lease.parts = append(lease.parts, leasedPart{lease: s.hold(d.ID, nil)})
	}
	if err = a.fromParcel(ctx, p, from); err == nil {
		err = s.makeDurable(a.distinct(), s.syncAll)
	}
	if err == nil {
		err = s.adoptDossiers(p)
	}
	if lease.pinned = a.pinned; err != nil {
		lease.Release()
		s.sweep()
		return nil, err
	}
	s.evict()
	return lease, nil
}

func (a *assembly) distinct() []*storedLayer {
	layers := map[*storedLayer]bool{}
	for _, l := range a.pinned {
		layers[l] = true
	}
	return slices.Collect(maps.Keys(layers))
}

func (p *Parcel) check() error {
	if p.Version != parcelVersion {
		return api.Errorf(api.CodeHostUnsupported, "it was sent in format %d and this release reads format %d: run one release on all nodes", p.Version, parcelVersion)
	}
	// Both kinds of ID become names of files.
	for _, l := range p.Layers {
		if !diffIDPattern().MatchString("sha256:" + l.ID) {
			return invalid("the layer ID %.100q is malformed", l.ID)
		}
	}
	if slices.ContainsFunc(p.Dossiers, func(d *dossier) bool { return d == nil || !diffIDPattern().MatchString(d.ID) }) {
		return invalid("an image's ID is malformed")
	}
	return nil
}

// origins are those of the parcel's image.
func (p *Parcel) origins() []trust.Origin {
	if p.Image.origins != nil {
		return p.Image.origins
	}
	for _, d := range p.Dossiers {
		if d.ID == p.Image.ID {
			return d.Origins[p.Image.Name]
		}
	}
	return nil
}

// fromParcel pins all of a parcel's layers.
func (a *assembly) fromParcel(ctx context.Context, p *Parcel, from LayerSource) error {
	// First those that are here, so that making room for the others does not cost these.
	missing := slices.DeleteFunc(slices.Clone(p.Layers), func(l parcelLayer) bool { return a.keep(a.store.pin(l.ID)) != nil })
	if err := a.store.arm(a.pinned...); err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelLayers)
	for _, l := range missing {
		group.Go(func() error { return a.receiveLayer(ctx, l, from, l.Filled && p.registryIsOut) })
	}
	return group.Wait()
}

func (a *assembly) receiveLayer(ctx context.Context, l parcelLayer, from LayerSource, whole bool) error {
	s, isLazy := a.store, len(l.Sources) > 0
	if isLazy && !whole && !s.noLazy && s.lazy.Supported() == nil {
		_, err := a.regainLazy(ctx, l.ID, l.copyNote)
		return err
	}
	return a.share(ctx, "sha256:"+l.ID, 0, func(ctx context.Context, _ *meter) (*storedLayer, error) {
		stream, err := from(ctx, l.ID)
		if err != nil {
			return nil, fmt.Errorf("layer %.12s: %w", l.ID, err)
		}
		defer stream.Close()
		return s.addLayer(func(dir string, reserve layer.Reserve) (string, layer.Facts, error) {
			facts := l.Facts
			facts.Bytes = max(0, facts.Bytes-bookkeepingBytes) // which is added again
			if err := reserve(facts.Bytes); err != nil {
				return "", facts, err
			}
			packed, err := tier.Receive(ctx, dir, l.ID, stream)
			if err == nil && isLazy { // its facts count no contents
				facts.Bytes, facts.IndexDigest, err = facts.Bytes+packed, "", reserve(packed)
			}
			return l.ID, facts, err
		})
	})
}

// adoptDossiers adds what another store knows to what this one does. The later scan counts.
func (s *Store) adoptDossiers(p *Parcel) error {
	for _, theirs := range p.Dossiers {
		if err := s.changeDossier(theirs.ID, func(ours *dossier) (*dossier, error) {
			merged := &dossier{Version: dossierVersion, ID: theirs.ID, LayerIDs: theirs.LayerIDs, Origins: map[string][]trust.Origin{}, Scan: theirs.Scan}
			if maps.Copy(merged.Origins, theirs.Origins); ours == nil {
				return merged, nil
			}
			maps.Copy(merged.Origins, ours.Origins)
			if merged.LayerIDs = ours.LayerIDs; theirs.Scan == nil || ours.Scan != nil && ours.Scan.At.After(theirs.Scan.At) {
				merged.Scan = ours.Scan
			}
			return merged, nil
		}); err != nil {
			return err
		}
	}
	return nil
}
