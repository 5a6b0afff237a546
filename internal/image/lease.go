//go:build linux

package image

import (
	"context"
	"slices"
	"time"

	"github.com/sandlot-rl/sandlot/api"
)

// Config is how an image wants its programs run.
type Config struct {
	Env              []string
	User, WorkingDir string

	Entrypoint, Cmd, Shell []string

	Metadata
}

// Layer is an unpacked directory for overlayfs, which must be mounted with redirect_dir=on.
type Layer struct{ ID, Dir string }

// Lease keeps an image's layers on disk. Its slices are shared: do not write to them.
type Lease struct {
	Name, ID string
	Config   Config
	// Layers is bottom first. From Acquire it has at least one layer, and none twice.
	Layers []Layer

	store    *Store
	record   *record // nil if Hold found no image of that ID
	pinned   []*storedLayer
	released bool // guarded by store.mu

	parts []leasedPart
}

// Dirs returns the layers' directories.
func (l *Lease) Dirs() (dirs []string) {
	for _, layer := range l.Layers {
		dirs = append(dirs, layer.Dir)
	}
	return dirs
}

// LayerIDs returns what Hold takes.
func (l *Lease) LayerIDs() (ids []string) {
	for _, layer := range l.Layers {
		ids = append(ids, layer.ID)
	}
	return ids
}

// Acquire leases an image, pulling it if it is missing. For a present image it does no I/O, unless that is
// lazy and has long been idle.
func (s *Store) Acquire(ctx context.Context, name string) (lease *Lease, err error) {
	if versions, given := ctx.Value(versionsKey{}).(Versions); given && name != hostName {
		lease, err = s.acquireSettled(ctx, name, versions)
	} else if lease = s.leasePresent(name, isAnonymous(ctx)); lease == nil { // most use the short spelling, which needs no parsing
		lease, err = s.acquire(ctx, name)
	}
	if err != nil {
		return nil, typed("image "+name, err)
	}
	return lease, nil
}

func (s *Store) acquire(ctx context.Context, name string) (*Lease, error) {
	ref, err := s.names.parse(name)
	if err != nil {
		return nil, err
	}
	return s.acquireParsed(ctx, ref)
}

func (s *Store) acquireParsed(ctx context.Context, ref reference) (*Lease, error) {
	anonymous := isAnonymous(ctx)
	if lease, err := s.leaseVetted(ctx, ref.short); lease != nil || err != nil {
		return lease, err
	}
	s.mu.Lock()
	evicted := s.evicted[ref.short]
	s.mu.Unlock()
	switch ref = s.located(ref); {
	case evicted:
		// A registry's image of the same name would be somebody else's.
		return nil, api.Errorf(api.CodeImageNotFound, "it was imported, then evicted to keep the store within its disk budget: import it again")
	case s.noPull && ref.short != hostName && ref.at == "":
		return nil, api.Errorf(api.CodeImageNotFound, "it is not in the store, and pulling on demand is off")
	}
	ctx, end, err := s.begin(ctx)
	if err != nil {
		return nil, err
	}
	defer end()
	flight, _ := s.imageWork.join(pullKey(ref, anonymous), func(ctx context.Context, progress *meter) (*Lease, error) {
		if lease := s.leasePresent(ref.short, anonymous); lease != nil {
			return lease, nil // a pull ended just now
		}
		if ref.short == hostName {
			return s.makeHost(ctx)
		}
		return s.pullMissing(ctx, ref, anonymous, progress)
	})
	defer flight.leave()
	shared, err := flight.wait(ctx)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.lease(shared.record), nil
}

func (s *Store) leasePresent(short string, anonymous bool) *Lease {
	var lease *Lease
	s.mu.Lock()
	if rec := s.images[short]; rec != nil && rec.Source != sourceStep && !rec.unchecked && (!anonymous || !rec.Restricted) && s.passes(rec) {
		lease = s.lease(rec)
	}
	s.mu.Unlock()
	lease, _ = s.armed(lease) // the slow path meets the failure again
	return lease
}

// armed readies a new lease of a stored image, whose lazy layers may have been put aside. It takes nil.
func (s *Store) armed(lease *Lease) (*Lease, error) {
	if lease == nil {
		return nil, nil
	}
	if err := s.arm(lease.pinned...); err != nil {
		lease.Release()
		return nil, err
	}
	return lease, nil
}

// lease needs s.mu.
func (s *Store) lease(rec *record) *Lease {
	s.settle()
	s.leases[rec.ID]++
	for _, l := range rec.stack {
		s.addPin(l)
	}
	rec.lastUse = time.Now()
	return &Lease{Name: rec.Name, ID: rec.ID, Config: rec.Config, Layers: rec.layers, store: s, record: rec, pinned: rec.stack}
}

// Hold leases again what a sandbox leased before a restart, even if its image's name has since
// moved or gone. Name and Config are empty in that case. Layers omits any that the store lacks.
func (s *Store) Hold(imageID string, layerIDs []string) *Lease {
	lease := s.hold(imageID, layerIDs)
	for _, l := range lease.pinned {
		if s.arm(l) != nil {
			lease.Layers = slices.DeleteFunc(lease.Layers, func(layer Layer) bool { return layer.ID == l.ID })
		}
	}
	return lease
}

func (s *Store) hold(imageID string, layerIDs []string) *Lease {
	lease := &Lease{ID: imageID, store: s}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.leases[imageID]++
	for _, id := range layerIDs {
		if l := s.layers[id]; l != nil {
			s.addPin(l)
			lease.pinned = append(lease.pinned, l)
			lease.Layers = append(lease.Layers, l.Layer)
		} else if id == usrLayer.ID {
			lease.Layers = append(lease.Layers, s.usr)
		}
	}
	for _, rec := range s.images {
		if rec.ID == imageID && (lease.record == nil || rec.Name < lease.Name) {
			lease.record, lease.Name, lease.Config = rec, rec.Name, rec.Config
		}
	}
	return lease
}

// Release gives the lease up. It does no I/O, and may be repeated.
func (l *Lease) Release() {
	s := l.store
	if s == nil { // of an image that is elsewhere
		return
	}
	l.releaseParts()
	s.mu.Lock()
	defer s.mu.Unlock()
	if l.released {
		return
	}
	l.released = true
	if s.leases[l.ID]--; s.leases[l.ID] == 0 {
		delete(s.leases, l.ID)
	}
	if l.record != nil {
		l.record.lastUse = time.Now()
	}
	s.dropPins(l.pinned)
}

// addPin needs s.mu.
func (s *Store) addPin(l *storedLayer) {
	if l.pins++; l.pins == 1 {
		s.bytes.pinned += l.facts.Bytes
		delete(s.unused, l)
	}
}

// dropPins needs s.mu.
func (s *Store) dropPins(layers []*storedLayer) {
	for _, l := range layers {
		if l.pins--; l.pins == 0 {
			s.bytes.pinned -= l.facts.Bytes
			s.noteIfUnused(l)
		}
	}
}

// pin returns nil if the store lacks the layer.
func (s *Store) pin(id string) *storedLayer {
	s.mu.Lock()
	defer s.mu.Unlock()
	l := s.layers[id]
	if l != nil {
		s.addPin(l)
	}
	return l
}

func (s *Store) unpin(layers ...*storedLayer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.dropPins(layers)
}
