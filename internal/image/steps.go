//go:build linux

package image

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	"github.com/sandlot-rl/sandlot/api"
)

// sourceStep marks the record of a build's step. It is evicted as a pulled image is, and no name reaches it.
const sourceStep = "step"

// maxSteps bounds the records, as the budget does not see those of steps that write nothing.
const maxSteps = 20000

// stepName has spaces, which no image's name does.
func stepName(project, key string) string { return sourceStep + " " + project + " " + key }

// AcquireStep leases what SaveStep kept, or returns nil.
func (s *Store) AcquireStep(project, key string) *Lease {
	var lease *Lease
	s.mu.Lock()
	if rec := s.images[stepName(project, key)]; rec != nil {
		lease = s.lease(rec)
	}
	s.mu.Unlock()
	lease, _ = s.armed(lease) // the step is then run again
	return lease
}

// SaveStep keeps a draft under a key of the project's, also through a power cut.
func (s *Store) SaveStep(ctx context.Context, project, key string, draft *Lease) error {
	if err := s.save(ctx, &record{Name: stepName(project, key), ID: draft.ID, Source: sourceStep}, draft); err != nil {
		return typed("cache the step", err)
	}
	if _, err := s.dropSteps("", maxSteps); err != nil {
		s.log.Warn("cannot drop an old step's record", "error", err)
	}
	return nil
}

// CheckNewName fails for a name that SaveImage would refuse.
func (s *Store) CheckNewName(name string) error {
	_, err := s.parseNewName(name)
	return err
}

// CheckBases fails if SaveImage would for an image that is built from those.
func (s *Store) CheckBases(ctx context.Context, from ...*Lease) error {
	_, err := s.inherit(ctx, from...)
	return err
}

// WasImported reports whether a name is of an image that was made on this node, even if that has been evicted.
func (s *Store) WasImported(name string) bool {
	ref, err := s.names.parse(name)
	return err == nil && s.wasImported(ref.short)
}

func (s *Store) parseNewName(name string) (reference, error) {
	ref, err := s.names.parseUnreserved(name)
	if err == nil && ref.byDigest() {
		err = api.Errorf(api.CodeInvalidRequest, "it is named by a tag, not a digest")
	}
	if err != nil {
		return ref, typed("build image "+name, err)
	}
	return ref, nil
}

// SaveImage stores a lease's layers as an import. It has the origins of the images that it was built from.
func (s *Store) SaveImage(ctx context.Context, name string, files *Lease, config Config, from ...*Lease) (*api.Image, error) {
	ref, err := s.parseNewName(name)
	if err != nil {
		return nil, err
	}
	identity, _ := json.Marshal([]any{files.LayerIDs(), config}) // it holds nothing that JSON cannot
	rec := &record{Name: ref.short, ID: digestOf(identity), Source: sourceImport, Config: config}
	if rec.origins, err = s.inherit(ctx, from...); err == nil {
		err = s.save(ctx, rec, files)
	}
	if err != nil {
		return nil, typed("store image "+name, err)
	}
	return s.describeAdded(rec), nil
}

func (s *Store) save(ctx context.Context, rec *record, files *Lease) error {
	_, end, err := s.begin(ctx)
	if err != nil {
		return err
	}
	defer end()
	rec.OnHost, rec.LayerCount = files.onHost(), len(files.Layers)
	s.setStack(rec, files.pinned)
	lease, err := s.assemble(&meter{}, func(*assembly) (*record, error) { return rec, nil })
	if err == nil {
		lease.Release()
	}
	return err
}

// Trim evicts, for the budget's sake, what a build's leases kept until now.
func (s *Store) Trim() {
	if _, end, err := s.begin(context.Background()); err == nil {
		defer end()
		s.evict()
	}
}

// PruneSteps forgets the steps of a project, or of all with "", that no build is using.
func (s *Store) PruneSteps(project string) (count int, _ error) {
	_, end, err := s.begin(context.Background())
	if err == nil {
		defer end()
		count, err = s.dropSteps(project, 0)
		s.sweep()
	}
	if err != nil {
		return 0, typed("prune the build cache", err)
	}
	return count, nil
}

// dropSteps spares those that are leased, and that many of the most recently used.
func (s *Store) dropSteps(project string, spared int) (count int, err error) {
	s.disk.Lock()
	defer s.disk.Unlock()
	s.mu.Lock()
	var steps []*record
	if len(s.images) > spared {
		for name, rec := range s.images {
			if rec.Source == sourceStep && s.leases[rec.ID] == 0 && (project == "" || strings.HasPrefix(name, stepName(project, ""))) {
				steps = append(steps, rec)
			}
		}
	}
	slices.SortFunc(steps, func(a, b *record) int { return b.lastUse.Compare(a.lastUse) })
	steps = steps[min(spared, len(steps)):]
	for _, rec := range steps {
		s.uninstall(rec)
	}
	s.mu.Unlock()
	for _, rec := range steps {
		err = errors.Join(err, removeIfPresent(s.dir.recordFile(rec.Name)))
	}
	return len(steps), err
}

// bytesOfRunningBuilds counts the pinned layers that only steps have. They are work in progress, for
// which no import is evicted. The caller holds s.mu.
func (s *Store) bytesOfRunningBuilds() (bytes int64) {
	uses := map[*storedLayer]int{}
	for _, rec := range s.images {
		for i := 0; rec.Source == sourceStep && i < len(rec.stack); i++ {
			l := rec.stack[i]
			if uses[l]++; uses[l] == l.images && l.pins > 0 {
				bytes += l.facts.Bytes
			}
		}
	}
	return bytes
}
