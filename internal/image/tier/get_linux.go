package tier

import (
	"context"
	"io"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/klauspost/compress/zstd"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/image/delta"
	"github.com/sandlot-rl/sandlot/internal/image/registry"
)

var errNoCopy = api.Errorf(api.CodeTierDamaged, "the node has no receipt for its copy in the registry")

// Get fills an empty directory from a copy, and does not sync it. After an error the caller removes the directory.
// It calls makeRoom, unless that is nil, only once the registry has answered: an outage must not cost what is cached.
func (s *Shelf) Get(ctx context.Context, id, dir string, makeRoom func() error) error {
	r := s.receipt(id)
	if r == nil {
		return errNoCopy
	}
	if err := s.checkKey(r); err != nil {
		return err
	}
	return explain(ctx, r.Repository, s.get(ctx, r, dir, makeRoom))
}

func (s *Shelf) checkKey(r *receipt) (err error) {
	switch {
	case r.Proof == nil:
	case s.opts.Key == nil:
		err = api.Errorf(api.CodeKeyUnavailable, "its copy in the registry is encrypted, and the node has no key")
	default:
		_, err = s.opts.Key.Open(sealPurpose, r.Proof)
	}
	return err
}

func (s *Shelf) get(ctx context.Context, r *receipt, dir string, makeRoom func() error) error {
	repo, err := connect(ctx, r.Repository, s.openToRead)
	if err != nil {
		return err
	}
	m, err := readManifest(ctx, repo, r)
	if err == nil && makeRoom != nil {
		err = makeRoom()
	}
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	pieces := &downloader{waiting: m.Layers, fetch: func(d descriptor) ([]byte, error) {
		piece, err := readPiece(ctx, repo, d)
		if err != nil || r.Proof == nil {
			return piece, err
		}
		return s.opts.Key.Open(sealPurpose, piece)
	}}
	pack, err := zstd.NewReader(pieces, zstd.WithDecoderConcurrency(1))
	if err != nil {
		return err
	}
	defer pack.Close()
	if err = delta.Unpack(ctx, dir, pack); err != nil && pieces.err != nil {
		return pieces.err // as it was, before the decoders told it their way
	}
	return err
}

func (s *Shelf) openToRead(ctx context.Context, repo name.Repository) (*registry.Repository, error) {
	return s.client.Open(ctx, repo, false)
}

// readPiece returns nothing that it has not checked, as a pack is obeyed by root.
func readPiece(ctx context.Context, repo *registry.Repository, d descriptor) ([]byte, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	blob, err := repo.Blob(ctx, d.Digest, d.Size)
	if err != nil {
		return nil, err
	}
	piece := make([]byte, d.Size)
	if _, err := io.ReadFull(blob, piece); err != nil {
		return nil, err
	}
	return piece, checkDigest(piece, d.Digest)
}

// downloader reads pieces in order, and fetches some ahead.
type downloader struct {
	fetch   func(descriptor) ([]byte, error)
	waiting []descriptor
	coming  []chan fetched
	unread  []byte
	err     error
}

type fetched struct {
	piece []byte
	err   error
}

func (d *downloader) Read(p []byte) (int, error) {
	for len(d.unread) == 0 && d.err == nil {
		for ; len(d.waiting) > 0 && len(d.coming) <= piecesInFlight; d.waiting = d.waiting[1:] {
			next, arrival := d.waiting[0], make(chan fetched, 1)
			d.coming = append(d.coming, arrival)
			go func() {
				piece, err := d.fetch(next)
				arrival <- fetched{piece, err}
			}()
		}
		if len(d.coming) == 0 {
			return 0, io.EOF
		}
		arrived := <-d.coming[0]
		d.coming, d.unread, d.err = d.coming[1:], arrived.piece, arrived.err
	}
	if d.err != nil {
		return 0, d.err
	}
	n := copy(p, d.unread)
	d.unread = d.unread[n:]
	return n, nil
}
