package tier

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"io"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/klauspost/compress/zstd"
	"golang.org/x/sync/errgroup"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/durable"
	"github.com/sandlot-rl/sandlot/internal/duration"
	"github.com/sandlot-rl/sandlot/internal/image/delta"
	"github.com/sandlot-rl/sandlot/internal/image/registry"
)

// Put returns once the registry has a copy of the tree, and the receipt would survive a power cut. An
// earlier copy serves if it is still there. The note is kept with the receipt.
func (s *Shelf) Put(ctx context.Context, id string, tree delta.PackSource, note any) error {
	return s.PutStream(ctx, id, "", func(ctx context.Context, w io.Writer) error { return compress(ctx, w, tree) }, note)
}

// Reach fails if Put could not sign in now.
func (s *Shelf) Reach(ctx context.Context) error {
	_, err := connect(ctx, s.opts.Repository, s.client.OpenToPush)
	return explain(ctx, s.opts.Repository, err)
}

func (s *Shelf) put(ctx context.Context, id, alias string, write func(context.Context, io.Writer) error, note any) (err error) {
	repo, err := connect(ctx, s.opts.Repository, s.client.OpenToPush)
	if err != nil {
		return err
	}
	if old := s.receipt(id); old != nil && alias == "" && old.Repository == s.opts.Repository && s.Seals() == (old.Proof != nil) && s.checkKey(old) == nil {
		if err := confirm(ctx, repo, old); !isLoss(err) {
			return errors.Join(err, durable.Sync(s.dir))
		}
	}
	// No two copies have the same tag, nor therefore the same manifest: deleting one harms no other.
	r := &receipt{Version: receiptVersion, ID: id, Repository: s.opts.Repository, Tag: cmp.Or(s.opts.Owner, "node") + "-" + strings.ToLower(rand.Text())}
	if r.Note, err = json.Marshal(note); err != nil {
		return err
	}
	if s.Seals() {
		r.Proof = s.opts.Key.Seal(sealPurpose, []byte(id))
	}
	config := []byte("{}")
	m := manifest{SchemaVersion: 2, MediaType: types.OCIManifestSchema1, Config: describe(configType, config), Annotations: map[string]string{tagAnnotation: r.Tag}}
	if m.Layers, err = s.upload(ctx, repo, write); err != nil {
		return err
	}
	if err := repo.PutBlob(ctx, m.Config.Digest, bytes.NewReader(config), m.Config.Size); err != nil {
		return err
	}
	document, _ := json.Marshal(m) // it holds nothing that JSON cannot
	r.Digest = digestOf(document)
	// The draft comes first, so that whatever fails, no manifest is forgotten in the registry.
	if err = s.write(r, draftSuffix); err == nil {
		err = putManifest(ctx, repo, cmp.Or(alias, r.Tag), document)
	}
	if err == nil {
		err = confirm(ctx, repo, r)
	}
	if err != nil {
		s.condemn(s.path(r.Tag, draftSuffix), r)
		return err
	}
	return s.accept(r)
}

// putManifest waits a while for the answer even if ctx ends. The registry goes on with a request that is
// given up, and could store the manifest after it has been told to delete it.
func putManifest(ctx context.Context, repo *registry.Repository, tag string, document []byte) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	const grace = 5 * time.Second
	patient, release := duration.Linger(ctx, grace)
	defer release()
	err := repo.PutManifest(patient, tag, document)
	return cmp.Or(context.Cause(ctx), err)
}

// confirm asks the registry for all that a receipt stands for.
func confirm(ctx context.Context, repo *registry.Repository, r *receipt) error {
	m, err := readManifest(ctx, repo, r)
	if err != nil {
		return err
	}
	checks, ctx := errgroup.WithContext(ctx)
	checks.SetLimit(8)
	for _, piece := range m.Layers {
		checks.Go(func() error { return repo.CheckBlob(ctx, piece.Digest) })
	}
	return checks.Wait()
}

func (s *Shelf) upload(ctx context.Context, repo *registry.Repository, write func(context.Context, io.Writer) error) ([]descriptor, error) {
	u := &uploader{repo: repo, key: s.opts.Key}
	u.sends, u.ctx = errgroup.WithContext(ctx)
	u.sends.SetLimit(piecesInFlight)
	err := write(u.ctx, u)
	if err == nil && len(u.piece) > 0 {
		u.send()
	}
	return u.sent, cmp.Or(u.sends.Wait(), err)
}

func compress(ctx context.Context, w io.Writer, tree delta.PackSource) error {
	packer, err := zstd.NewWriter(w, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1))
	if err != nil {
		return err
	}
	if err := delta.Pack(ctx, packer, tree); err != nil {
		return err
	}
	return packer.Close()
}

// uploader cuts a stream into pieces in memory, so that making room on the disk takes none.
type uploader struct {
	ctx   context.Context
	repo  *registry.Repository
	key   Sealer
	sends *errgroup.Group
	piece []byte
	sent  []descriptor
}

func (u *uploader) Write(p []byte) (int, error) {
	for rest := p; len(rest) > 0; {
		n := min(len(rest), pieceBytes-len(u.piece))
		if u.piece, rest = append(u.piece, rest[:n]...), rest[n:]; len(u.piece) == pieceBytes {
			u.send()
			u.piece = make([]byte, 0, pieceBytes)
		}
	}
	if len(u.sent) > maxPieces {
		return 0, api.Errorf(api.CodeTooLarge, "it is over %d GiB when compressed", maxPieces*pieceBytes>>30)
	}
	return len(p), context.Cause(u.ctx)
}

func (u *uploader) send() {
	piece, mediaType := u.piece, pieceType
	if u.key != nil {
		piece, mediaType = u.key.Seal(sealPurpose, piece), sealedPieceType
	}
	d := describe(mediaType, piece)
	u.sent = append(u.sent, d)
	u.sends.Go(func() error { return u.repo.PutBlob(u.ctx, d.Digest, bytes.NewReader(piece), d.Size) })
}
