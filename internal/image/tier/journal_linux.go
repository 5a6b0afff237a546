package tier

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/image/registry"
)

const (
	journalConfigType = "application/vnd.sandlot.journal.config.v1+json"
	journalPieceType  = "application/vnd.sandlot.journal.piece.v1"
	placeAnnotation   = "sandlot.journal.place"
)

// Journals are logs that grow at one end and go at the other, each under a tag of the tier repository.
// Unlike a copy they need no receipt, so any node can read them.
type Journals struct {
	repository string
	client     *registry.Client
}

// NewJournals needs a repository in the options.
func NewJournals(opts Options) *Journals {
	j := &Journals{opts.Repository, registry.NewClient()}
	j.client.StallTimeout, j.client.FirstBackoff = cmp.Or(opts.StallTimeout, stallTimeout), cmp.Or(opts.FirstBackoff, j.client.FirstBackoff)
	return j
}

// Close drops the idle connections.
func (j *Journals) Close() { j.client.Close() }

// Piece is Size bytes from position Start of a log, all in the file that begins at position Segment.
type Piece struct {
	Segment, Start, Size int64
	Digest               string
}

// End is the position after the piece.
func (p Piece) End() int64 { return p.Start + p.Size }

// Edition is a journal at one time.
type Edition struct {
	// Digest is empty if the journal does not exist.
	Digest string
	// Pieces are in order of position.
	Pieces []Piece
}

// Journal is a session with one of them.
type Journal struct {
	*Journals
	repo *registry.Repository
	tag  string
}

// Open signs in, with the right to write if that is asked for.
func (j *Journals) Open(ctx context.Context, tag string, write bool) (*Journal, error) {
	open := j.client.OpenToPush
	if !write {
		open = func(ctx context.Context, repo name.Repository) (*registry.Repository, error) {
			return j.client.Open(ctx, repo, false)
		}
	}
	repo, err := connect(ctx, j.repository, open)
	return &Journal{j, repo, tag}, explain(ctx, j.repository, err)
}

// Latest returns what was last published.
func (j *Journal) Latest(ctx context.Context) (e Edition, _ error) {
	document, err := j.repo.Manifest(ctx, j.tag)
	if api.CodeOf(err) == api.CodeImageNotFound {
		return e, nil
	} else if err != nil {
		return e, explain(ctx, j.repository, err)
	}
	var m manifest
	if json.Unmarshal(document, &m) != nil || m.Config.MediaType != journalConfigType {
		return e, api.Errorf(api.CodeHostUnsupported, "%s:%s is from a newer release, or is something else", j.repository, j.tag)
	}
	var end int64
	for _, d := range m.Layers {
		p := Piece{Size: d.Size, Digest: d.Digest}
		if _, err := fmt.Sscan(d.Annotations[placeAnnotation], &p.Segment, &p.Start); err != nil || p.Segment < 0 || p.Start < max(end, p.Segment) || p.End() <= p.Start {
			return Edition{}, api.Errorf(api.CodeTierDamaged, "the pieces of %s:%s are out of order", j.repository, j.tag)
		}
		e.Pieces, end = append(e.Pieces, p), p.End()
	}
	e.Digest = digestOf(document)
	return e, nil
}

// Put uploads a piece for Publish, and returns its digest.
func (j *Journal) Put(ctx context.Context, data []byte) (string, error) {
	digest := digestOf(data)
	return digest, explain(ctx, j.repository, j.repo.PutBlob(ctx, digest, bytes.NewReader(data), int64(len(data))))
}

// Publish makes the pieces the journal's latest edition.
func (j *Journal) Publish(ctx context.Context, pieces []Piece) (Edition, error) {
	config := []byte("{}")
	m := manifest{SchemaVersion: 2, MediaType: types.OCIManifestSchema1, Config: describe(journalConfigType, config), Annotations: map[string]string{tagAnnotation: j.tag}}
	for _, p := range pieces {
		m.Layers = append(m.Layers, descriptor{journalPieceType, p.Digest, p.Size, map[string]string{placeAnnotation: fmt.Sprint(p.Segment, p.Start)}})
	}
	document, _ := json.Marshal(m) // it holds nothing that JSON cannot
	if _, err := j.Put(ctx, config); err != nil {
		return Edition{}, err
	}
	return Edition{digestOf(document), pieces}, explain(ctx, j.repository, j.repo.PutManifest(ctx, j.tag, document))
}

// Withdraw deletes an edition that is no longer the latest, unless the registry deletes nothing.
func (j *Journal) Withdraw(ctx context.Context, e Edition) error {
	repo, err := connect(ctx, j.repository, j.client.OpenToDelete)
	if err == nil {
		err = repo.DeleteManifest(ctx, e.Digest)
	}
	if errors.Is(err, registry.ErrKeepsAll) {
		return nil
	}
	return explain(ctx, j.repository, err)
}

// Read fills a buffer from an offset in a piece. The caller checks the bytes.
func (j *Journal) Read(ctx context.Context, p Piece, offset int64, buffer []byte) error {
	return explain(ctx, j.repository, j.repo.ReadRange(ctx, p.Digest, offset, [][]byte{buffer}))
}
