//go:build linux

package image

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/image/layer"
)

// Import stores a docker save archive, an OCI archive or a root filesystem tar, compressed or not.
// When it fails, it may return while a read of r is pending.
func (s *Store) Import(ctx context.Context, name string, r io.Reader) (*api.Image, error) {
	lease, err := s.importStream(ctx, name, r)
	if err != nil {
		return nil, typed("import image "+name, err)
	}
	lease.Release()
	return s.describeAdded(lease.record), nil
}

func (s *Store) importStream(ctx context.Context, name string, r io.Reader) (*Lease, error) {
	ref, err := s.names.parseUnreserved(name)
	if err != nil {
		return nil, err
	}
	if ref.byDigest() {
		return nil, api.Errorf(api.CodeInvalidRequest, "an import is named by a tag, not a digest")
	}
	if err := s.checkImport(); err != nil {
		return nil, err
	}
	ctx, end, err := s.begin(ctx)
	if err != nil {
		return nil, err
	}
	defer end()
	stream := layer.NewStream(ctx, upload{r})
	defer stream.Close()
	head, err := stream.Peek()
	if errors.Is(err, io.EOF) && api.CodeOf(err) == "" {
		return nil, invalid("the input is empty")
	} else if err != nil {
		return nil, err
	}
	if !mayBeArchive(head) {
		return s.importRoot(ctx, ref.short, stream)
	}

	// An archive's manifest usually comes last, so its layers must wait on disk.
	archive, err := s.spool(stream)
	if err != nil {
		return nil, err
	}
	defer archive.file.Close()
	b, err := archive.blueprint(ctx, s.names, ref.short)
	if errors.Is(err, errNoArchive) {
		again := layer.NewStream(ctx, archive.whole())
		defer again.Close()
		return s.importRoot(ctx, ref.short, again)
	} else if err != nil {
		return nil, err
	}
	return s.assemble(&meter{}, func(a *assembly) (*record, error) {
		return a.fromBlueprint(ctx, ref.short, sourceImport, b)
	})
}

func (s *Store) importRoot(ctx context.Context, name string, stream *layer.Stream) (*Lease, error) {
	return s.assemble(&meter{}, func(a *assembly) (*record, error) {
		var diffID string
		root, err := s.addLayer(func(dir string, reserve layer.Reserve) (string, layer.Facts, error) {
			facts, err := layer.Unpack(ctx, dir, stream, reserve)
			if err != nil {
				return "", facts, err
			}
			// No digest vouches for this tar, so only its end marker shows that it is whole.
			if stream.Exhausted() {
				return "", facts, invalid("the tar is cut short: it has no end marker")
			}
			diffID, err = stream.Finish()
			return diffID, facts, err
		})
		if a.keep(root); err != nil {
			return nil, err
		}
		config := fmt.Appendf(nil, `{"architecture":%q,"os":"linux","rootfs":{"type":"layers","diff_ids":[%q]}}`, runtime.GOARCH, diffID)
		return a.stack(ctx, name, sourceImport, &blueprint{id: digestOf(config), diffIDs: []string{diffID}})
	})
}

// upload blames a failure to read on the sender.
type upload struct{ io.Reader }

func (u upload) Read(p []byte) (int, error) {
	n, err := u.Reader.Read(p)
	if err != nil && err != io.EOF && api.CodeOf(err) == "" { //nolint:errorlint // a wrapped EOF is a broken upload
		err = api.Errorf(api.CodeInvalidRequest, "read the upload: %w", err)
	}
	return n, err
}
