//go:build linux

package image

import (
	"context"
	"io"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/image/fetch"
)

// SetPeers replaces the peers that were learnt of. Those of the Options stay.
func (s *Store) SetPeers(peers []fetch.Peer) {
	s.fetcher.SetPeers(peers)
	s.spoolForPeers()
}

// spoolForPeers gives them their share of the budget, for good, if there are any.
func (s *Store) spoolForPeers() {
	if s.fetcher.HasPeers() {
		s.spoolOnce.Do(func() {
			share := s.budget.Load() / spoolShare
			s.budget.Add(-share)
			s.fetcher.Spool(share)
		})
	}
}

// ServePeer returns a part of a blob, or the record of what was read in a lazy layer.
func (s *Store) ServePeer(ctx context.Context, req api.BlobRequest) ([]byte, error) {
	if !digestPattern().MatchString(req.Digest) {
		return nil, api.Errorf(api.CodeInvalidRequest, "the digest %.200q is malformed", req.Digest)
	}
	if !req.Reads {
		if s.noPull || !s.allowsRepository(req.Repository) {
			req.Repository = ""
		}
		return s.fetcher.Serve(ctx, req)
	}
	if record := s.lazy.Reads(layerID(req.Digest)); len(record) > 0 {
		return record, nil
	}
	return nil, api.Errorf(api.CodeImageNotFound, "no sandbox has read that layer here")
}

// unpackShared takes a blob through the peers. If that fails it asks the registry alone, which shows up a peer that lied.
func (s *Store) unpackShared(ctx context.Context, diffID string, from blob, progress *meter) (*storedLayer, error) {
	if from.source.Repository == "" || !s.fetcher.HasPeers() {
		return s.unpackBlob(ctx, diffID, from, progress)
	}
	shared, direct := from, from
	shared.open = func(ctx context.Context) (io.Reader, error) { return s.fetcher.Open(ctx, from.source), nil }
	l, err := s.unpackBlob(ctx, diffID, shared, progress)
	if err == nil || ctx.Err() != nil {
		return l, err
	}
	progress.done.Store(0)
	direct.open = func(ctx context.Context) (io.Reader, error) {
		honest, err := from.open(ctx)
		return s.fetcher.Expose(from.source, honest), err
	}
	return s.unpackBlob(ctx, diffID, direct, progress)
}
