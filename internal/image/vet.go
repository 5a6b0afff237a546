//go:build linux

package image

import (
	"context"
	"fmt"
	"iter"
	"reflect"
	"slices"
	"sync"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/image/registry"
	"github.com/sandlot-rl/sandlot/internal/image/trust"
)

// vetting holds images to the operator's policy: when they arrive, and again at each use.
type vetting struct {
	policy *trust.Policy // nil allows all
	turns  chan struct{} // one for each scan under way

	// filing orders the changes to dossiers. Take it after Store.disk, and before Store.mu.
	filing sync.Mutex

	// Guarded by Store.mu, and by image ID.
	dossiers map[string]*dossier
	retained map[string]int
}

func newVetting(policy *trust.Policy) *vetting {
	return &vetting{policy: policy, turns: make(chan struct{}, parallelScans), dossiers: map[string]*dossier{}, retained: map[string]int{}}
}

func (v *vetting) scanner() *trust.Scanner {
	if v.policy == nil {
		return nil
	}
	return v.policy.Scanner
}

func (v *vetting) checkOrigins(origins []trust.Origin) error {
	if v.policy == nil {
		return nil
	}
	if len(origins) == 0 {
		return v.policy.Check(trust.Origin{})
	}
	for _, origin := range origins {
		if err := v.policy.Check(origin); err != nil {
			return err
		}
	}
	return nil
}

// verdict judges an image by what is known. Unless that refuses it, it may have yet to be scanned. It needs Store.mu.
func (v *vetting) verdict(id, name string) (needsScan bool, _ error) {
	if v.policy == nil {
		return false, nil
	}
	if name == hostName {
		return false, v.policy.Check(trust.Origin{Kind: trust.FromHost})
	}
	d, scanner := v.dossiers[id], v.scanner()
	if d == nil {
		return false, v.checkOrigins(nil)
	}
	if err := v.checkOrigins(d.Origins[name]); err != nil || scanner == nil {
		return false, err
	}
	if !scanner.Within(d.Scan, scanner.MaxAge) {
		return true, nil
	}
	return false, scanner.Judge(d.Scan)
}

// passes reports whether an image may be leased at once. The host image is left to Vet, as the node's
// health check needs it. It needs s.mu.
func (s *Store) passes(rec *record) bool {
	needsScan, err := s.trust.verdict(rec.ID, rec.Name)
	return rec.Name == hostName || !needsScan && err == nil
}

// withTrust adds what the policy knows. It needs s.mu.
func (s *Store) withTrust(image api.Image) api.Image {
	if _, err := s.trust.verdict(image.ID, image.Name); err != nil {
		image.Refusal = err.Error()
	}
	d := s.trust.dossiers[image.ID]
	if d == nil {
		return image
	}
	if origins := d.Origins[image.Name]; image.Source == sourceRegistry && len(origins) > 0 {
		image.Digest, image.Signed = origins[0].Digest, len(origins[0].Signers) > 0
	}
	if scanner := s.trust.scanner(); scanner != nil && d.Scan != nil {
		image.Scan = scanner.View(image.ID, d.Scan)
	}
	return image
}

// imagesOf yields the name and ID of each image in the leases, their layers and data sets included. A draft is none.
func imagesOf(leases ...*Lease) iter.Seq2[string, string] {
	return func(yield func(name, id string) bool) {
		for _, lease := range leases {
			for _, part := range append(lease.Parts(), Part{Name: lease.Name, ID: lease.ID}) {
				if part.Name != "" && !yield(part.Name, part.ID) {
					return
				}
			}
		}
	}
}

// Vet fails unless the policy lets a sandbox start on a lease, however that was taken. It scans if it must.
func (s *Store) Vet(ctx context.Context, lease *Lease) error {
	if s.trust.policy == nil {
		return nil
	}
	if lease.Name == "" {
		return s.trust.checkOrigins(nil)
	}
	for name, id := range imagesOf(lease) {
		ref, err := s.names.parse(name)
		if err == nil {
			err = s.vet(ctx, id, ref.short)
		}
		if err != nil {
			return typed("image "+name, err)
		}
	}
	return nil
}

func (s *Store) vet(ctx context.Context, id, short string) error {
	s.mu.Lock()
	needsScan, err := s.trust.verdict(id, short)
	s.mu.Unlock()
	if !needsScan {
		return err
	}
	return s.judgeByScan(ctx, id, s.trust.scanner().MaxAge)
}

// leaseVetted leases an image that is on disk or away, if the policy allows it. It returns nil if there is none.
func (s *Store) leaseVetted(ctx context.Context, short string) (*Lease, error) {
	var err error
	s.mu.Lock()
	if away := s.tier.away[short]; away != nil { // no use fetching it
		_, err = s.trust.verdict(away.record.ID, short)
	}
	s.mu.Unlock()
	if err != nil {
		return nil, err
	}
	lease, err := s.leaseKnown(ctx, short)
	if lease == nil || short == hostName {
		return lease, err
	}
	if err := s.vet(ctx, lease.ID, short); err != nil {
		lease.Release()
		return nil, err
	}
	return lease, nil
}

func originOf(ref reference) trust.Origin {
	origin := trust.Origin{Kind: trust.FromRegistry, Repository: ref.Context().Name(), ByDigest: ref.byDigest()}
	if origin.ByDigest {
		origin.Digest = ref.Identifier()
	}
	return origin
}

// checkPull comes before a registry is contacted.
func (s *Store) checkPull(ref reference) error {
	if s.trust.policy == nil {
		return nil
	}
	return s.trust.policy.CheckName(originOf(ref))
}

func (s *Store) allowsRepository(repository string) bool {
	return s.trust.policy == nil || s.trust.policy.CheckName(trust.Origin{Repository: repository, ByDigest: true}) == nil
}

// vouch checks the manifest that a name led to, before any layer of the image is fetched. It returns the origin for its record.
func (s *Store) vouch(ctx context.Context, repo *registry.Repository, ref reference, b *blueprint) (_ trust.Origin, err error) {
	origin := originOf(ref)
	if !origin.ByDigest {
		origin.Digest = b.namedDigest
	}
	if s.trust.policy != nil {
		origin, err = s.trust.policy.Verify(ctx, repo, origin)
	}
	if d, scanner := s.dossierOf(b.id), s.trust.scanner(); err == nil && d != nil && scanner != nil && scanner.Within(d.Scan, scanner.Interval) {
		err = scanner.Judge(d.Scan)
	}
	return origin, err
}

// mayConvert reports whether the lazy repository's layers may stand in for an image's own.
func (s *Store) mayConvert(origin trust.Origin) bool {
	origin.Converted = true
	return s.trust.checkOrigins([]trust.Origin{origin}) == nil
}

// checkImport comes before an upload is read.
func (s *Store) checkImport() error {
	return s.trust.checkOrigins([]trust.Origin{{Kind: trust.FromImport}})
}

// inherit returns the origins for an image that is made of leases, which the policy must allow. What is made of nothing is an import.
func (s *Store) inherit(ctx context.Context, bases ...*Lease) (origins []trust.Origin, _ error) {
	if bases = slices.DeleteFunc(slices.Clone(bases), func(base *Lease) bool { return base.Name == "" }); len(bases) == 0 {
		if err := s.checkImport(); err != nil {
			return nil, fmt.Errorf("what is made from no image counts as an import: %w", err)
		}
		return nil, nil
	}
	for _, base := range bases {
		if err := s.Vet(ctx, base); err != nil {
			return nil, fmt.Errorf("its base: %w", err)
		}
	}
	for name, id := range imagesOf(bases...) {
		inherited := []trust.Origin{{}} // unknown, which no later policy allows
		if ref, err := s.names.parse(name); name == hostName {
			inherited[0].Kind = trust.FromHost
		} else if d := s.dossierOf(id); err == nil && d != nil && d.Origins[ref.short] != nil {
			inherited = d.Origins[ref.short]
		}
		for _, origin := range inherited {
			if !slices.ContainsFunc(origins, func(had trust.Origin) bool { return reflect.DeepEqual(had, origin) }) {
				origins = append(origins, origin)
			}
		}
	}
	return origins, nil
}

// admit is the gate of every image that is about to be committed, with its layers pinned. Unless it fails, call done after the commit.
func (s *Store) admit(rec *record) (done func(), err error) {
	// One that returns is judged when it is leased, and a step with the image that it ends up in.
	if rec.returns != nil || rec.Source == sourceStep {
		return func() {}, nil
	}
	origins := rec.origins
	if origins == nil {
		origins = s.presumedOrigins(rec)
	}
	if err := s.trust.checkOrigins(origins); err != nil && rec.Name != hostName {
		return nil, err
	}
	done = s.retainDossier(rec.ID)
	err = s.changeDossier(rec.ID, func(d *dossier) (*dossier, error) { return d.with(rec, origins), nil })
	if scanner := s.trust.scanner(); err == nil && scanner != nil && rec.Name != hostName {
		err = s.judgeByScan(s.ctx, rec.ID, scanner.Interval)
	}
	if err != nil {
		done()
		return nil, err
	}
	return done, nil
}
