//go:build linux

package image

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/sandlot-rl/sandlot/api"
)

const (
	parallelScans = 2
	// vettingInterval is the longest time between looks for scans that are due.
	vettingInterval = time.Minute
	// holdGrace is far longer than a starting node takes to hold its images again.
	holdGrace = 10 * time.Minute
	// scanRetries is how often within its interval a scan that keeps failing is tried.
	scanRetries = 24
)

var (
	errNoScanner = api.Errorf(api.CodeHostUnsupported, "the node has no image policy with a scanner")
	errNotStored = api.Errorf(api.CodeImageNotFound, "it is not in the store")
)

// Scan runs the scanner over an image of the store now. What it finds is no error.
func (s *Store) Scan(ctx context.Context, name string) (*api.Scan, error) {
	return s.report(ctx, name, true)
}

// LastScan returns what the scanner last said of an image, which it scans if that is nothing.
func (s *Store) LastScan(ctx context.Context, name string) (*api.Scan, error) {
	return s.report(ctx, name, false)
}

func (s *Store) report(ctx context.Context, name string, again bool) (scan *api.Scan, err error) {
	ref, err := s.names.parseUnreserved(name)
	if err == nil && s.trust.scanner() == nil {
		err = errNoScanner
	}
	if err == nil && !again {
		scan = s.readScan(s.idOf(ctx, ref.short))
	}
	if err == nil && scan == nil {
		scan, err = s.scanNamed(ctx, ref.short)
	}
	if err != nil {
		return nil, typed("scan image "+name, err)
	}
	return scan, nil
}

// idOf returns "" for an image that the caller cannot see.
func (s *Store) idOf(ctx context.Context, short string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	rec := s.named(short)
	if rec == nil || rec.Restricted && isAnonymous(ctx) {
		return ""
	}
	return rec.ID
}

func (s *Store) scanNamed(ctx context.Context, short string) (*api.Scan, error) {
	lease, err := s.leaseKnown(ctx, short)
	if lease == nil {
		return nil, cmp.Or[error](err, errNotStored)
	}
	defer lease.Release()
	if err := s.scan(ctx, lease.ID, 0); err != nil {
		return nil, err
	}
	if scan := s.readScan(lease.ID); scan != nil {
		return scan, nil
	}
	return nil, errors.New("its report cannot be read back")
}

// readScan returns nil unless there is a whole report.
func (s *Store) readScan(id string) *api.Scan {
	s.trust.filing.Lock()
	defer s.trust.filing.Unlock()
	var list foundList
	d := s.dossierOf(id)
	if d == nil || d.Scan == nil || readJSON(s.dir.dossierFile(id)+foundSuffix, &list) != nil || !list.At.Equal(d.Scan.At) {
		return nil
	}
	scan := s.trust.scanner().View(id, d.Scan)
	scan.Vulnerabilities = list.Found
	return scan
}

func (s *Store) judgeByScan(ctx context.Context, id string, maxAge time.Duration) error {
	if err := s.scan(ctx, id, maxAge); err != nil {
		return err
	}
	return s.trust.scanner().Judge(s.dossierOf(id).Scan)
}

// scan gives an image a result that is younger than maxAge, or from a scan that was under way.
func (s *Store) scan(ctx context.Context, id string, maxAge time.Duration) error {
	if d := s.dossierOf(id); d != nil && s.trust.scanner().Within(d.Scan, maxAge) {
		return nil
	}
	ctx, end, err := s.begin(ctx)
	if err != nil {
		return err
	}
	defer end()
	flight, _ := s.imageWork.join("scan "+id, func(ctx context.Context, _ *meter) (*Lease, error) { return &Lease{}, s.runScanner(ctx, id) })
	defer flight.leave()
	_, err = flight.wait(ctx)
	return err
}

var errNothingToScan = api.Errorf(api.CodeScanFailed, "the node's image policy requires a scan, and the image's layers have left the store")

func (s *Store) runScanner(ctx context.Context, id string) error {
	select {
	case s.trust.turns <- struct{}{}:
		defer func() { <-s.trust.turns }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	layerIDs, known := s.layersOf(id)
	lease := s.Hold("", layerIDs) // by no ID, so that a scan is no use of the image
	defer lease.Release()
	if !known || len(lease.Layers) < len(layerIDs) {
		return errNothingToScan
	}
	scratch, err := os.MkdirTemp(s.dir.tmp(), "scan-")
	if err != nil {
		return err
	}
	defer s.delete(scratch)
	began := time.Now()
	result, found, err := s.trust.scanner().Scan(ctx, lease.Dirs(), scratch)
	// A scanner may pass over a file that it cannot open, and call the rest clean.
	if cause := lease.failureSince(began); cause != nil {
		return fmt.Errorf("the scanner could not read all of it: %w", cause)
	} else if err != nil {
		return err
	}
	return s.changeDossier(id, func(d *dossier) (*dossier, error) {
		if d == nil {
			return nil, errNothingToScan
		}
		next := *d
		next.Scan = result
		return &next, s.replaceFile(s.dir.dossierFile(id)+foundSuffix, foundList{dossierVersion, result.At, found})
	})
}

// layersOf prefers a record to the dossier, which has those of the last to arrive even if that was refused.
func (s *Store) layersOf(id string) (layerIDs []string, known bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, rec := range s.images {
		if rec.ID == id {
			return rec.LayerIDs, true
		}
	}
	if d := s.trust.dossiers[id]; d != nil {
		return d.LayerIDs, true
	}
	return nil, false
}

// tendTrust scans images again as they fall due, and forgets those that are gone.
func (s *Store) tendTrust() {
	scanner, interval := s.trust.scanner(), vettingInterval
	if scanner != nil {
		interval = min(interval, scanner.Interval/4)
	}
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	failures := map[string]time.Time{}
	for opened := time.Now(); ; {
		select {
		case <-ticker.C:
		case <-s.ctx.Done():
			return
		}
		if time.Since(opened) > holdGrace {
			s.dropDossiers()
		}
		if scanner != nil {
			maps.DeleteFunc(failures, func(_ string, at time.Time) bool { return time.Since(at) > scanner.Interval/scanRetries })
			s.scanDue(failures)
		}
	}
}

func (s *Store) scanDue(failures map[string]time.Time) {
	scanner := s.trust.scanner()
	for _, id := range s.dueIDs() {
		if _, failed := failures[id]; failed {
			continue
		}
		switch err := s.judgeAgain(id); {
		case s.ctx.Err() != nil:
			return
		case api.CodeOf(err) == api.CodeImageVulnerable:
			s.log.Warn("no sandbox may start on an image any more", "id", id, "cause", err)
		case err != nil:
			failures[id] = time.Now()
			s.log.Warn("cannot scan an image again", "id", id, "error", err, "last_result_lasts", scanner.MaxAge)
		}
	}
}

func (s *Store) judgeAgain(id string) error {
	defer s.retainDossier(id)()
	return s.judgeByScan(s.ctx, id, s.trust.scanner().Interval)
}

// dueIDs returns the images on disk whose scans are due, those that were used last first.
func (s *Store) dueIDs() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	lastUse := map[string]time.Time{}
	for _, rec := range s.images {
		lastUse[rec.ID] = rec.lastUse
	}
	for id := range s.leases {
		lastUse[id] = time.Now()
	}
	scanner := s.trust.scanner()
	maps.DeleteFunc(lastUse, func(id string, _ time.Time) bool {
		d := s.trust.dossiers[id]
		return d == nil || d.Origins[hostName] != nil || scanner.Within(d.Scan, scanner.Interval)
	})
	return slices.SortedFunc(maps.Keys(lastUse), func(a, b string) int { return lastUse[b].Compare(lastUse[a]) })
}
