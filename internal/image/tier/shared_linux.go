package tier

import (
	"context"
	"io"
	"slices"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/image/registry"
)

// These copies are plain streams of bytes, which other nodes that have the same key can read.

// PutStream is Put for what write writes. With an alias it always makes a new copy, which takes that tag from any other.
func (s *Shelf) PutStream(ctx context.Context, id, alias string, write func(context.Context, io.Writer) error, note any) error {
	return explain(ctx, s.opts.Repository, s.put(ctx, id, alias, write, note))
}

// Digest returns what names a copy to OpenStream, and vouches for it. It is "" if there is none.
func (s *Shelf) Digest(id string) string {
	if r := s.receipt(id); r != nil {
		return r.Digest
	}
	return ""
}

// Resolve returns the digest of the copy that has an alias now, or "".
func (s *Shelf) Resolve(ctx context.Context, alias string) (string, error) {
	repo, err := connect(ctx, s.opts.Repository, s.openToRead)
	var document []byte
	if err == nil {
		document, err = repo.Manifest(ctx, alias)
	}
	if api.CodeOf(err) == api.CodeImageNotFound {
		return "", nil
	} else if err != nil {
		return "", explain(ctx, s.opts.Repository, err)
	}
	return digestOf(document), nil
}

// OpenStream reads the copy with that digest, until ctx ends.
func (s *Shelf) OpenStream(ctx context.Context, digest string) (io.Reader, error) {
	repo, err := connect(ctx, s.opts.Repository, s.openToRead)
	var m manifest
	if err == nil {
		m, err = readManifest(ctx, repo, &receipt{Digest: digest})
	}
	if slices.ContainsFunc(m.Layers, func(d descriptor) bool { return d.Size < 0 || d.Size > 2*pieceBytes }) {
		err = api.Errorf(api.CodeInvalidImage, "%.80q is no copy of a node's", digest)
	}
	if err != nil {
		return nil, explain(ctx, s.opts.Repository, err)
	}
	return &downloader{waiting: m.Layers, fetch: func(d descriptor) ([]byte, error) { return s.openPiece(ctx, repo, d) }}, nil
}

func (s *Shelf) openPiece(ctx context.Context, repo *registry.Repository, d descriptor) ([]byte, error) {
	piece, err := readPiece(ctx, repo, d)
	switch {
	case err != nil || d.MediaType != sealedPieceType:
		return piece, explain(ctx, s.opts.Repository, err)
	case s.opts.Key == nil:
		return nil, api.Errorf(api.CodeKeyUnavailable, "its copy in the registry is encrypted, and the node has no key")
	}
	return s.opts.Key.Open(sealPurpose, piece)
}
