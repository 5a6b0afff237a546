//go:build linux

package image

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/catalog"
	"github.com/sandlot-rl/sandlot/internal/image/trust"
)

const (
	sourceRegistry = "registry"
	sourceImport   = "import"
	sourceBuiltin  = "builtin"
)

// record is a named image. The exported fields are its form on disk, and never change.
type record struct {
	Name    string    `json:"name"`
	ID      string    `json:"id"`
	Source  string    `json:"source"`
	Config  Config    `json:"config"`
	AddedAt time.Time `json:"added_at"`
	// LayerIDs is the stack to mount, bottom first. LayerCount is how many the image declares.
	LayerIDs   []string `json:"layer_ids"`
	LayerCount int      `json:"layer_count"`
	// OnHost marks an image that was derived from the host's, and has its /usr at the bottom.
	OnHost bool `json:"on_host,omitempty"`
	// Restricted marks an image that was pulled with credentials.
	Restricted bool `json:"restricted,omitempty"`
	// Copied marks an image that came from another node.
	Copied bool `json:"copied,omitempty"`

	stack  []*storedLayer
	layers []Layer // shared by all leases

	origins []trust.Origin // for its dossier; nil if its source says all
	returns *awayImage     // what it takes the place of, if it comes back from the tier repository
	// wanted, unless nil, is asked under Store.disk just before the name moves.
	wanted func(*record) error

	// Guarded by Store.mu.
	lastUse, savedUse time.Time
	unchecked         bool // the host image of an earlier run, which may be out of date
}

func (s *Store) setStack(r *record, stack []*storedLayer) {
	r.stack = stack
	r.LayerIDs, r.layers = make([]string, len(stack)), make([]Layer, len(stack))
	for i, l := range stack {
		r.LayerIDs[i], r.layers[i] = l.ID, l.Layer
	}
	if r.OnHost {
		r.layers = slices.Clip(append([]Layer{s.usr}, r.layers...))
	}
	// A caller's append must not write into what other leases see.
	for _, list := range []*[]string{&r.Config.Env, &r.Config.Entrypoint, &r.Config.Cmd, &r.Config.Shell} {
		*list = slices.Clip(*list)
	}
}

// install points rec's name at it. The caller holds s.mu.
func (s *Store) install(rec *record) {
	delete(s.tier.away, rec.Name)
	for _, l := range rec.stack {
		l.images++
	}
	if old := s.images[rec.Name]; old != nil {
		if old.ID != rec.ID {
			s.retire(old)
		}
		s.uninstall(old)
	}
	s.images[rec.Name] = rec
	s.syncKeeping(rec.Name)
}

// uninstall forgets rec. The caller holds s.mu.
func (s *Store) uninstall(rec *record) {
	delete(s.images, rec.Name)
	s.syncKeeping(rec.Name)
	s.dropCompositionsOf(rec)
	for _, l := range rec.stack {
		l.images--
		s.noteIfUnused(l)
	}
}

// describe needs s.mu.
func (s *Store) describe(rec *record) api.Image {
	image := api.Image{
		Name: rec.Name, ID: rec.ID, Source: rec.Source, Tier: api.TierDisk, Layers: rec.LayerCount,
		InUse: s.leases[rec.ID] > 0, AddedAt: rec.AddedAt, Restricted: rec.Restricted,
		Pinned: s.keeping.pinned[rec.Name],
	}
	for _, l := range rec.stack {
		image.SizeBytes += l.facts.Bytes
		image.Lazy = image.Lazy || l.lazy != nil
	}
	return s.withTrust(image)
}

func (s *Store) describeAdded(rec *record) *api.Image {
	s.mu.Lock()
	defer s.mu.Unlock()
	image := s.describe(rec)
	return &image
}

// List returns the images in order of name. The host image has no ID until its first use.
func (s *Store) List() []api.Image {
	s.mu.Lock()
	images := make([]api.Image, 0, len(s.images)+1)
	for _, rec := range s.images {
		if rec.Source != sourceStep {
			images = append(images, s.describe(rec))
		}
	}
	for _, away := range s.tier.away {
		images = append(images, s.describeAway(away))
	}
	if s.images[hostName] == nil {
		images = append(images, s.withTrust(api.Image{Name: hostName, Source: sourceBuiltin, Tier: api.TierDisk, Layers: hostLayers}))
	}
	s.mu.Unlock()
	slices.SortFunc(images, func(a, b api.Image) int { return strings.Compare(a.Name, b.Name) })
	return images
}

// Remove forgets a name, and deletes the layers that nothing else needs.
func (s *Store) Remove(name string) error {
	if err := s.remove(name); err != nil {
		return typed("remove image "+name, err)
	}
	return nil
}

func (s *Store) remove(name string) error {
	ref, err := s.names.parseUnreserved(name)
	if err != nil {
		return err
	}
	_, end, err := s.begin(context.Background())
	if err != nil {
		return err
	}
	defer end()
	if err := s.forget(ref.short); err != nil {
		return err
	}
	s.evict()
	s.sweep()
	return nil
}

// CheckRemoval fails as Remove would now.
func (s *Store) CheckRemoval(name string) error {
	ref, err := s.names.parseUnreserved(name)
	if err == nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		err = s.checkRemoval(ref.short)
	}
	if err != nil {
		return typed("remove image "+name, err)
	}
	return nil
}

// checkRemoval needs s.mu.
func (s *Store) checkRemoval(name string) error {
	switch rec := s.images[name]; {
	case s.named(name) == nil && !s.evicted[name] && !s.catalog.Get(catalog.Image, name).Stands():
		return api.Errorf(api.CodeImageNotFound, "the store has no such image")
	case rec != nil && s.leases[rec.ID] > 0:
		return api.Errorf(api.CodeImageInUse, "sandboxes using it: %d", s.leases[rec.ID])
	case rec != nil && s.keeping.pinned[name]:
		return errPinned
	}
	return nil
}

func (s *Store) forget(name string) error {
	s.disk.Lock()
	defer s.disk.Unlock()
	s.mu.Lock()
	err := s.checkRemoval(name)
	if err == nil {
		delete(s.tier.away, name)
		delete(s.evicted, name)
		if rec := s.images[name]; rec != nil {
			s.yieldKeeps(name)
			s.retire(rec)
			s.uninstall(rec)
		}
	}
	s.mu.Unlock()
	if err != nil {
		return err
	}
	file, gone := s.dir.recordFile(name), catalog.Entry{Key: catalog.Key{Kind: catalog.Image, Name: name}, Gone: true}
	return errors.Join(removeIfPresent(file+evictedSuffix), removeIfPresent(file), syncPaths(s.dir.images()), s.catalog.Set(gone))
}

// saveUse lets the order of eviction outlast a restart, without a write for each Acquire.
func (s *Store) saveUse() (err error) {
	s.disk.Lock()
	defer s.disk.Unlock()
	used := map[string]time.Time{}
	s.mu.Lock()
	for name, rec := range s.images {
		if !rec.lastUse.Equal(rec.savedUse) {
			used[name], rec.savedUse = rec.lastUse, rec.lastUse
		}
	}
	s.mu.Unlock()
	for name, when := range used {
		err = errors.Join(err, os.Chtimes(s.dir.recordFile(name), when, when))
	}
	return err
}
