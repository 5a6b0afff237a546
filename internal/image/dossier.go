//go:build linux

package image

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/image/trust"
)

const (
	dossierVersion = 1
	foundSuffix    = ".found"
)

// dossier is what a policy judges an image by. It goes by ID, as snapshots outlast their image's name,
// and is kept with no policy too, for a later one. It is replaced, never changed.
type dossier struct {
	Version  int      `json:"version"`
	ID       string   `json:"id"`
	LayerIDs []string `json:"layer_ids"`
	// Origins are by name. An image that was made of others has all of theirs.
	Origins map[string][]trust.Origin `json:"origins"`
	Scan    *trust.Result             `json:"scan,omitempty"`
}

// foundList is the file beside a dossier with all that its scan kept.
type foundList struct {
	Version int                 `json:"version"`
	At      time.Time           `json:"at"`
	Found   []api.Vulnerability `json:"found"`
}

func (l layout) dossiers() string { return filepath.Join(string(l), "trust") }

func (l layout) dossierFile(id string) string { return filepath.Join(l.dossiers(), layerID(id)) }

// loadDossiers comes after the records.
func (s *Store) loadDossiers() error {
	names, err := listDir(s.dir.dossiers())
	if errors.Is(err, fs.ErrNotExist) {
		err = errors.Join(os.Mkdir(s.dir.dossiers(), 0o700), syncPaths(string(s.dir)))
	}
	if err != nil {
		return err
	}
	for _, name := range names {
		if strings.HasSuffix(name, foundSuffix) {
			continue
		}
		d, file := &dossier{}, filepath.Join(s.dir.dossiers(), name)
		switch err := readJSON(file, d); {
		case d.Version > dossierVersion:
			return api.Errorf(api.CodeHostUnsupported, "%s has format %d and this release reads format %d: use a newer release", file, d.Version, dossierVersion)
		case errors.Is(err, errDamaged):
			s.log.Warn("ignoring what was known of an image", "error", err)
		case err != nil:
			return err
		default:
			s.trust.dossiers[d.ID] = d
		}
	}
	// An earlier release kept only the record.
	for _, rec := range s.images {
		if d := s.trust.dossiers[rec.ID]; rec.Source != sourceStep && (d == nil || d.Origins[rec.Name] == nil) {
			s.trust.dossiers[rec.ID] = d.with(rec, s.presumedOrigins(rec))
		}
	}
	return nil
}

// presumedOrigins claims no more than a record shows.
func (s *Store) presumedOrigins(rec *record) []trust.Origin {
	origin := trust.Origin{Kind: trust.FromImport}
	switch rec.Source {
	case sourceBuiltin:
		origin.Kind = trust.FromHost
	case sourceRegistry:
		origin.Kind = ""
		if ref, err := s.names.parse(rec.Name); err == nil {
			origin = originOf(ref)
		}
	}
	if rec.OnHost {
		return []trust.Origin{origin, {Kind: trust.FromHost}}
	}
	return []trust.Origin{origin}
}

// with returns a copy that has the record's name. It takes nil.
func (d *dossier) with(rec *record, origins []trust.Origin) *dossier {
	next := &dossier{Version: dossierVersion, ID: rec.ID, LayerIDs: rec.LayerIDs, Origins: map[string][]trust.Origin{}}
	if d != nil {
		maps.Copy(next.Origins, d.Origins)
		next.Scan = d.Scan
	}
	next.Origins[rec.Name] = origins
	return next
}

func (s *Store) dossierOf(id string) *dossier {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.trust.dossiers[id]
}

// changeDossier stores what change makes of an image's dossier, which may be nil.
func (s *Store) changeDossier(id string, change func(*dossier) (*dossier, error)) error {
	s.trust.filing.Lock()
	defer s.trust.filing.Unlock()
	d, err := change(s.dossierOf(id))
	if err != nil {
		return err
	}
	if err := s.replaceFile(s.dir.dossierFile(id), d); err != nil {
		return fmt.Errorf("record what is known of it: %w", err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.trust.dossiers[id] = d
	return nil
}

func (s *Store) replaceFile(file string, value any) error {
	draft, err := os.CreateTemp(s.dir.tmp(), "dossier-")
	if err != nil {
		return err
	}
	defer s.delete(draft.Name())
	if err := errors.Join(writeJSON(draft.Name(), value), draft.Sync(), draft.Close()); err != nil {
		return err
	}
	return errors.Join(os.Rename(draft.Name(), file), syncPaths(filepath.Dir(file)))
}

// retainDossier keeps one that nothing may name or hold, until done is called.
func (s *Store) retainDossier(id string) (done func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.trust.retained[id]++
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.trust.retained[id]--; s.trust.retained[id] == 0 {
			delete(s.trust.retained, id)
		}
	}
}

// dropDossiers forgets the images that nothing names or holds. A refusal is remembered until its scan is
// due, which spares each further attempt the pull.
func (s *Store) dropDossiers() {
	s.trust.filing.Lock()
	defer s.trust.filing.Unlock()
	s.mu.Lock()
	unwanted := maps.Clone(s.trust.dossiers)
	for _, rec := range s.images {
		delete(unwanted, rec.ID)
	}
	for _, away := range s.tier.away {
		delete(unwanted, away.record.ID)
	}
	scanner := s.trust.scanner()
	for id, d := range unwanted {
		if s.leases[id] > 0 || s.trust.retained[id] > 0 || scanner != nil && scanner.Within(d.Scan, scanner.Interval) && scanner.Judge(d.Scan) != nil {
			delete(unwanted, id)
		} else {
			delete(s.trust.dossiers, id)
		}
	}
	s.mu.Unlock()
	for id := range unwanted {
		s.delete(s.dir.dossierFile(id)+foundSuffix, s.dir.dossierFile(id))
	}
}
