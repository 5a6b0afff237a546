//go:build linux

package image

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/image/fetch"
	"github.com/sandlot-rl/sandlot/internal/image/registry"
	"github.com/sandlot-rl/sandlot/internal/image/seekable"
	"github.com/sandlot-rl/sandlot/internal/image/trust"
)

const progressInterval = 100 * time.Millisecond

// Pull fetches an image, or refreshes its tag. It calls progress, if that is not nil, on the
// caller's goroutine. Concurrent calls for one name share a pull, which ends when all have given up.
func (s *Store) Pull(ctx context.Context, name string, progress func(api.PullProgress)) (*api.Image, error) {
	return s.Fetch(ctx, api.PullRequest{Image: name}, progress)
}

// Fetch is Pull with all of a request's choices.
func (s *Store) Fetch(ctx context.Context, req api.PullRequest, progress func(api.PullProgress)) (*api.Image, error) {
	image, err := s.watchPull(ctx, req.Image, req.Whole, progress)
	if err != nil {
		return nil, typed("pull image "+req.Image, err)
	}
	return image, nil
}

func (s *Store) watchPull(ctx context.Context, name string, whole bool, progress func(api.PullProgress)) (*api.Image, error) {
	ref, err := s.names.parseUnreserved(name)
	if err != nil {
		return nil, err
	}
	ctx, end, err := s.begin(ctx)
	if err != nil {
		return nil, err
	}
	defer end()
	anonymous := isAnonymous(ctx)
	if anonymous && s.wasImported(ref.short) {
		return nil, api.Errorf(api.CodeForbidden, "the node's operator imported an image of that name, which this pull would replace")
	}
	flight, _ := s.imageWork.join(pullKey(ref, anonymous), func(ctx context.Context, m *meter) (*Lease, error) { return s.pull(ctx, ref, anonymous, m, nil) })
	if progress != nil {
		report(ctx, flight, progress)
	}
	lease, err := flight.wait(ctx)
	if err == nil {
		err = lease.Share()
	}
	if err == nil && whole {
		err = lease.fetchRest(ctx, flight.progress.read(), progress)
	}
	if flight.leave(); err != nil {
		return nil, err
	}
	return s.describeAdded(lease.record), nil
}

// report samples the flight until it ends, so that a slow caller cannot hold up a shared pull.
func report(ctx context.Context, f *flight[*Lease], progress func(api.PullProgress)) {
	sample(ctx, &f.progress, f.done, progress)
}

// watched runs work that ends with ctx, and calls progress on the caller's goroutine if that is not nil.
func watched(ctx context.Context, m *meter, progress func(api.PullProgress), work func() error) (err error) {
	if progress == nil {
		return work()
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		err = work()
	}()
	sample(ctx, m, done, progress)
	<-done
	return err
}

func sample(ctx context.Context, m *meter, done <-chan struct{}, progress func(api.PullProgress)) {
	ticker := time.NewTicker(progressInterval)
	defer ticker.Stop()
	var last api.PullProgress
	for running := true; running; {
		select {
		case <-ticker.C:
		case <-done:
			running = false
		case <-ctx.Done():
			return
		}
		if now := m.read(); now != last && now.DoneBytes >= last.DoneBytes {
			last = now
			progress(now)
		}
	}
}

func (s *Store) pull(ctx context.Context, ref reference, anonymous bool, progress *meter, wanted func(*record) error) (*Lease, error) {
	b, from, err := s.resolve(ctx, ref, anonymous)
	if err != nil {
		return nil, err
	}
	return s.pullResolved(ctx, ref, b, from, progress, wanted)
}

func (s *Store) pullResolved(ctx context.Context, ref reference, b *blueprint, from remote, progress *meter, wanted func(*record) error) (_ *Lease, err error) {
	defer func() {
		if err == nil && s.pulled != nil {
			s.pulled()
		}
	}()
	origin, err := s.vouch(ctx, from.repo, ref, b)
	if err != nil {
		return nil, err
	}
	return s.assemble(progress, func(a *assembly) (*record, error) {
		if origin.Converted, err = a.takeLazily(ctx, b, s.mayConvert(origin)); err != nil {
			return nil, err
		}
		rec, err := a.fromBlueprint(ctx, ref.short, sourceRegistry, b)
		if err == nil {
			rec.Restricted, rec.origins, rec.wanted = from.repo.SignedIn, []trust.Origin{origin}, wanted
		}
		return rec, err
	})
}

// resolve reads an image's manifest and configuration.
func (s *Store) resolve(ctx context.Context, ref reference, anonymous bool) (_ *blueprint, from remote, err error) {
	if err := s.checkPull(ref); err != nil {
		return nil, from, err
	}
	from.source = fetch.Blob{Repository: ref.Context().Name(), Anonymous: anonymous}
	if from.repo, err = s.registry.Open(ctx, ref.Context(), anonymous); err != nil {
		return nil, from, err
	}
	var document []byte
	if ref.byDigest() || ref.at != "" {
		top := descriptor{Digest: cmp.Or(ref.at, ref.Identifier())}
		if err = top.check(); err == nil {
			document, err = from.manifest(ctx, top)
		}
	} else {
		document, err = from.repo.Manifest(ctx, ref.Identifier())
	}
	if err != nil {
		return nil, from, err
	}
	b, err := readBlueprint(ctx, from, document)
	if err == nil {
		b.namedDigest = digestOf(document)
	}
	return b, from, err
}

// remote is a repository as an origin.
type remote struct {
	repo   *registry.Repository
	source fetch.Blob // with no blob's digest or size
}

func (r remote) manifest(ctx context.Context, d descriptor) ([]byte, error) {
	document, err := r.repo.Manifest(ctx, d.Digest)
	if err != nil {
		return nil, err
	}
	return io.ReadAll(verified(bytes.NewReader(document), d.Digest))
}

func (r remote) blob(d descriptor) blob {
	r.source.Digest, r.source.Size = d.Digest, d.Size
	return blob{
		digest: d.Digest, size: d.Size, source: r.source, indexDigest: d.Annotations[seekable.Annotation],
		open: func(ctx context.Context) (io.Reader, error) { return r.repo.Blob(ctx, d.Digest, d.Size) },
	}
}
