//go:build linux

package image

import (
	"context"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"strings"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/image/fetch"
	"github.com/sandlot-rl/sandlot/internal/image/registry"
	"github.com/sandlot-rl/sandlot/internal/pattern"
)

// Digests become paths and addresses, so they are checked before any use.
var (
	digestPattern = pattern.Lazy(`^(sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128})$`)
	diffIDPattern = pattern.Lazy(`^sha256:[0-9a-f]{64}$`)
)

func digestOf(data []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(data)) }

func layerID(digest string) string { return strings.TrimPrefix(digest, "sha256:") }

// blob is a piece of an image, in a registry or an archive.
type blob struct {
	digest string // "" if unknown
	size   int64
	// open returns a reader that is good until ctx ends, which frees it.
	open func(ctx context.Context) (io.Reader, error)

	// These are set in a registry, the second if the blob claims to be seekable.
	source      fetch.Blob
	indexDigest string
}

// openVerified returns a reader that fails at its end, if the digest does not match.
func (b blob) openVerified(ctx context.Context) (io.Reader, error) {
	r, err := b.open(ctx)
	if err != nil || b.digest == "" {
		return r, err
	}
	return verified(r, b.digest), nil
}

// readDocument reads a manifest or a configuration.
func (b blob) readDocument(ctx context.Context) ([]byte, error) {
	if b.size > registry.MaxDocumentBytes {
		return nil, api.Errorf(api.CodeTooLarge, "it is larger than %d MiB", registry.MaxDocumentBytes>>20)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	r, err := b.openVerified(ctx)
	if err != nil {
		return nil, err
	}
	return io.ReadAll(r)
}

func verified(r io.Reader, digest string) io.Reader {
	v := &verifier{source: r, hash: sha256.New()}
	var algorithm string
	if algorithm, v.want, _ = strings.Cut(digest, ":"); algorithm == "sha512" {
		v.hash = sha512.New()
	}
	return v
}

type verifier struct {
	source io.Reader
	hash   hash.Hash
	want   string
}

func (v *verifier) Read(p []byte) (int, error) {
	n, err := v.source.Read(p)
	v.hash.Write(p[:n])
	if errors.Is(err, io.EOF) && api.CodeOf(err) == "" {
		if got := hex.EncodeToString(v.hash.Sum(nil)); got != v.want {
			return n, invalid("the data has the digest %s where %s was expected", got, v.want)
		}
	}
	return n, err
}
