//go:build linux

package image

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/image/layer"
)

// maxCompositions bounds the stacks that a store remembers. One that is forgotten is worked out again.
const maxCompositions = 4096

// composition is a stack of images, with the patches that merge them.
type composition struct {
	imageIDs []string
	layerIDs []string
	// patches each count it among their images, and so stay while no sandbox has them.
	patches []*storedLayer
}

// compose puts the images over the lease's layers.
func (l *Lease) compose(ctx context.Context, over []*Lease) error {
	s := l.store
	images := append([]*Lease{l}, over...)
	var key strings.Builder
	for _, image := range images {
		for _, layer := range image.Layers {
			key.WriteString(layer.ID + " ")
		}
		key.WriteString("+")
	}
	s.mu.Lock()
	known := s.compositions[key.String()]
	done := known != nil && l.restack(known.layerIDs)
	s.mu.Unlock()
	if done {
		return nil
	}

	ctx, end, err := s.begin(ctx)
	if err != nil {
		return err
	}
	defer end()
	for i, image := range images { // the work may outlast this caller, and its leases
		images[i] = &Lease{Name: image.Name, ID: image.ID, Layers: image.Layers, pinned: image.pinned}
	}
	flight, _ := s.imageWork.join("compose "+key.String(), func(ctx context.Context, _ *meter) (*Lease, error) {
		return s.makeComposition(ctx, key.String(), images)
	})
	defer flight.leave()
	made, err := flight.wait(ctx)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	l.restack(made.LayerIDs()) // the flight has them pinned
	return nil
}

// restack has the lease hold those stored layers in place of its own, if the store has them all. It needs s.mu.
func (l *Lease) restack(ids []string) bool {
	s, stack := l.store, make([]*storedLayer, len(ids))
	for i, id := range ids {
		if stack[i] = s.layers[id]; stack[i] == nil {
			return false
		}
	}
	layers := l.outsideLayers()
	for _, stored := range stack {
		s.addPin(stored)
		layers = append(layers, stored.Layer)
	}
	s.dropPins(l.pinned)
	l.pinned, l.Layers = stack, slices.Clip(layers)
	return true
}

// outsideLayers returns a copy of the host's /usr, if that is at the bottom.
func (l *Lease) outsideLayers() []Layer {
	if l.onHost() {
		return []Layer{l.Layers[0]}
	}
	return nil
}

// makeComposition returns a lease of the stored layers alone.
func (s *Store) makeComposition(ctx context.Context, key string, images []*Lease) (*Lease, error) {
	m := &merge{assembly: &assembly{store: s, progress: &meter{}}, outside: images[0].outsideLayers(), stack: slices.Clone(images[0].pinned)}
	defer func() { s.unpin(m.pinned...) }()
	c := &composition{}
	for _, image := range images {
		c.imageIDs = append(c.imageIDs, image.ID)
		for _, l := range image.pinned {
			if m.keep(s.pin(l.ID)) == nil {
				return nil, context.Canceled // or a caller would still hold it
			}
		}
	}
	for _, image := range images[1:] {
		if err := m.add(ctx, image.pinned); err != nil {
			return nil, fmt.Errorf("layer %s: %w", image.Name, err)
		}
		if count := len(m.outside) + len(m.stack); count > maxLayers {
			return nil, api.Errorf(api.CodeTooLarge, "up to layer %s, the root has %d layers with its patch layers, and the most is %d", image.Name, count, maxLayers)
		}
	}
	// Sandboxes and snapshots find them again by ID, also after a power cut.
	if err := s.makeDurable(m.patches, s.syncEach); err != nil {
		return nil, err
	}
	for _, l := range m.stack {
		c.layerIDs = append(c.layerIDs, l.ID)
	}
	c.patches = m.patches
	s.remember(key, c)
	return s.Hold("", c.layerIDs), nil
}

// merge is a composition being worked out.
type merge struct {
	*assembly
	outside        []Layer
	stack, patches []*storedLayer
}

func (m *merge) add(ctx context.Context, image []*storedLayer) error {
	own, err := m.store.withoutPatches(ctx, image)
	if err != nil {
		return err
	}
	// What it was built on stays where it is: on top, that would undo all that came since.
	for len(own) > 1 && slices.Contains(m.stack, own[0]) {
		own = own[1:]
	}
	for _, l := range own {
		m.remove(l)
		var lower []string
		for _, outside := range m.outside {
			lower = append(lower, outside.Dir)
		}
		plan, err := layer.PlanMerge(ctx, append(lower, dirsOf(m.stack)...), l.Dir, m.store.factsOf(l))
		if err != nil {
			return err
		}
		if m.stack = append(m.stack, l); plan == nil {
			continue
		}
		patch, err := m.ensure(plan.Digest(), func(dir string, reserve layer.Reserve) (layer.Facts, error) { return plan.Write(ctx, dir, reserve) })
		if err != nil {
			return err
		}
		m.remove(patch)
		if m.stack = append(m.stack, patch); !slices.Contains(m.patches, patch) {
			m.patches = append(m.patches, patch)
		}
	}
	return nil
}

// remove makes way for a second use, as overlayfs refuses a directory twice.
func (m *merge) remove(l *storedLayer) {
	m.stack = slices.DeleteFunc(m.stack, func(lower *storedLayer) bool { return lower == l })
}

// withoutPatches leaves out an image's patch layers, which fit only what lay beneath in that image.
func (s *Store) withoutPatches(ctx context.Context, stack []*storedLayer) (own []*storedLayer, _ error) {
	for i := 0; i < len(stack); i++ {
		if own = append(own, stack[i]); i == 0 || i == len(stack)-1 {
			continue
		}
		patch, err := layer.PlanPatch(ctx, dirsOf(stack[:i]), stack[i].Dir, s.factsOf(stack[i]))
		if err != nil {
			return nil, err
		}
		if patch != nil && layerID(patch.Digest()) == stack[i+1].ID {
			i++
		}
	}
	return own, nil
}

func dirsOf(stack []*storedLayer) (dirs []string) {
	for _, l := range stack {
		dirs = append(dirs, l.Dir)
	}
	return dirs
}

// remember keeps a composition until one of its images goes.
func (s *Store) remember(key string, c *composition) {
	s.mu.Lock()
	defer s.mu.Unlock()
	missing := slices.Clone(c.imageIDs)
	for _, rec := range s.images {
		missing = slices.DeleteFunc(missing, func(id string) bool { return id == rec.ID })
	}
	if len(missing) > 0 { // nothing would ever free its patches
		return
	}
	s.dropComposition(key)
	for other := range s.compositions { // in no order
		if len(s.compositions) < maxCompositions {
			break
		}
		s.dropComposition(other)
	}
	for _, patch := range c.patches {
		patch.images++
	}
	if s.compositions == nil {
		s.compositions = map[string]*composition{}
	}
	s.compositions[key] = c
}

// dropCompositionsOf needs s.mu.
func (s *Store) dropCompositionsOf(rec *record) {
	for key, c := range s.compositions {
		if slices.Contains(c.imageIDs, rec.ID) {
			s.dropComposition(key)
		}
	}
}

// dropComposition needs s.mu.
func (s *Store) dropComposition(key string) {
	if c := s.compositions[key]; c != nil {
		delete(s.compositions, key)
		for _, patch := range c.patches {
			patch.images--
			s.noteIfUnused(patch)
		}
	}
}
