//go:build linux

package image

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/catalog"
)

// Cluster is the other nodes' stores.
type Cluster interface {
	// Copy passes take what Offer returns at each node that Holds the image, until that succeeds.
	Copy(ctx context.Context, name string, v Version, take func(*Parcel, LayerSource) error) error
	// Keeps reports whether this node is one of those that keep an image for all. It does no I/O.
	Keeps(name string) bool
}

// ErrNoCopy is what Copy wraps if no node has the image.
var ErrNoCopy = errors.New("no node that answers has a copy")

// registryPatience is how long a registry may take over a manifest before the other nodes are asked for the image.
const registryPatience = time.Second

// leaseCopy fetches an image that another node has made. It returns nil if the name means no such image.
func (s *Store) leaseCopy(ctx context.Context, name string) (*Lease, error) {
	for {
		e := s.catalog.Get(catalog.Image, name)
		if !e.IsMade() {
			return nil, nil
		}
		lease, err := s.copyOnce(ctx, name, e.ID, func(ctx context.Context, p *Parcel, from LayerSource) (*Lease, error) {
			return s.receive(ctx, p, from, func() error {
				if now := s.catalog.Get(catalog.Image, name); !now.IsMade() || now.ID != e.ID {
					return errNameMoved
				}
				return nil
			})
		})
		if err == nil || ctx.Err() != nil || s.catalog.Get(catalog.Image, name) == e {
			return lease, err
		}
	}
}

// copyOnce shares the transfer among all who want that image.
func (s *Store) copyOnce(ctx context.Context, name, id string, store func(context.Context, *Parcel, LayerSource) (*Lease, error)) (*Lease, error) {
	ctx, end, err := s.begin(ctx)
	if err != nil {
		return nil, err
	}
	defer end()
	flight, _ := s.imageWork.join("copy "+name+" "+id, func(ctx context.Context, _ *meter) (lease *Lease, err error) {
		if lease, err = s.leaseExactly(name, id); lease != nil || err != nil {
			return lease, err // a copy ended just now
		}
		err = s.cluster.Copy(ctx, name, Version{ID: id}, func(p *Parcel, from LayerSource) (err error) {
			if p.Image == nil || p.Image.Name != name || p.Image.ID != id {
				return errNameMoved
			}
			lease, err = store(ctx, p, from)
			return err
		})
		return lease, err
	})
	defer flight.leave()
	shared, err := flight.wait(ctx)
	if err != nil {
		return nil, fmt.Errorf("copy it from another node: %w", err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.lease(shared.record), nil
}

// pullOrCopy is pull, but takes another node's copy if the registry is out or slow.
func (s *Store) pullOrCopy(ctx context.Context, ref reference, anonymous bool, progress *meter, wanted func(*record) error) (*Lease, error) {
	if s.cluster == nil || !s.catalog.IsShared() {
		return s.pull(ctx, ref, anonymous, progress, wanted)
	}
	pulling, stopPull := context.WithCancel(ctx)
	defer stopPull()
	copying, stopCopy := context.WithCancel(ctx)
	defer stopCopy()
	copied := make(chan *Lease, 1)
	askOthers := func() {
		lease := s.copyPulled(copying, ref, anonymous, wanted)
		if copied <- lease; lease != nil {
			stopPull()
		}
	}
	impatience := time.AfterFunc(registryPatience, askOthers)
	b, from, err := s.resolve(pulling, ref, anonymous)
	isOut := api.CodeOf(err) == api.CodeRegistryUnavailable
	if !isOut {
		stopCopy()
	}
	asked := !impatience.Stop()
	if isOut && !asked {
		askOthers()
	}
	if isOut || asked {
		if lease := <-copied; lease != nil {
			return lease, nil
		}
	}
	if err != nil {
		return nil, err
	}
	return s.pullResolved(pulling, ref, b, from, progress, wanted)
}

// copyPulled returns nil if it fails, as the registry's failure is the one to report.
func (s *Store) copyPulled(ctx context.Context, ref reference, anonymous bool, wanted func(*record) error) (lease *Lease) {
	v := Version{Digest: ref.at}
	if ref.byDigest() {
		v.Digest = ref.Identifier()
	}
	err := s.cluster.Copy(ctx, ref.short, v, func(p *Parcel, from LayerSource) (err error) {
		if err := p.check(); err != nil {
			return err
		} else if p.Image == nil || p.Image.Source != sourceRegistry || p.Image.Restricted && anonymous {
			return ErrNoCopy
		}
		origins := slices.Clone(p.origins())
		if len(origins) == 0 || v.Digest != "" && origins[0].Digest != v.Digest {
			return errNameMoved
		}
		p.Image.Name, origins[0].ByDigest = ref.short, ref.byDigest() // the other may have it by another tag, or by its digest
		p.Image.origins, p.registryIsOut = origins, true
		lease, err = s.receive(ctx, p, from, func() error { return wanted(p.Image) })
		return err
	})
	if err != nil && !errors.Is(err, ErrNoCopy) && ctx.Err() == nil {
		s.log.Warn("cannot copy a pulled image from another node", "image", ref.short, "error", err)
	}
	return lease
}

// Holds reports whether Offer would find an image. The zero version is whatever the name stands for here.
func (s *Store) Holds(name string, v Version) bool { return s.holding(name, v) != nil }

func (s *Store) holding(name string, v Version) *record {
	ref, err := s.names.parse(name)
	if err != nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if rec := s.named(ref.short); rec != nil && rec.Source != sourceStep && (v == Version{} || s.versionOf(rec).Is(v)) {
		return rec
	} else if v.Digest == "" {
		return s.formerOf(ref.short, v.ID)
	}
	repository, _, _ := strings.Cut(strings.TrimSuffix(ref.short, ":"+ref.Identifier()), "@")
	for _, rec := range s.images {
		if rest, is := strings.CutPrefix(rec.Name, repository); is && (rest == "" || rest[0] == ':' || rest[0] == '@') && s.versionOf(rec).Is(v) {
			return rec
		}
	}
	return nil
}

// Offer describes an image for another node. Its layers are not held, but count as just used.
func (s *Store) Offer(ctx context.Context, name string, v Version) (*Parcel, error) {
	var lease *Lease
	var err error
	if rec := s.holding(name, v); rec != nil {
		if lease, err = s.leaseExactly(rec.Name, rec.ID); lease == nil && err == nil {
			lease, err = s.leaseOwn(ctx, rec.Name)
		}
	}
	if err != nil {
		return nil, typed("image "+name, err)
	} else if lease == nil {
		return nil, api.Errorf(api.CodeUnavailable, "the node that had it has let it go")
	}
	defer lease.Release()
	return lease.Parcel(), nil
}

// Secure gives the store a copy of an image that another node has made, unless it has one or has had to evict that.
func (s *Store) Secure(ctx context.Context, name string) error {
	s.mu.Lock()
	settled := s.named(name) != nil || s.evicted[name]
	s.mu.Unlock()
	if settled {
		return nil
	}
	lease, err := s.leaseCopy(ctx, name)
	if err != nil {
		return typed("image "+name, err)
	} else if lease != nil {
		lease.Release()
	}
	return nil
}

// isPrecious reports whether an image may be had from nowhere else. The copy of a node that is no keeper goes as a pulled image does.
func (s *Store) isPrecious(rec *record) bool {
	return rec.Source == sourceImport && (!rec.Copied || s.cluster == nil || s.cluster.Keeps(rec.Name))
}
