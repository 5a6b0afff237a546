//go:build linux

package image

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"strconv"
	"strings"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/image/layer"
)

// ImportLayer stores a tar, compressed or not, as an image of one layer. Unlike Import, it never takes
// it for an image's archive. When it fails, it may return while a read of r is pending.
func (s *Store) ImportLayer(ctx context.Context, name string, r io.Reader, opts api.LayerOptions) (*api.Image, error) {
	lease, err := s.importLayer(ctx, name, r, opts)
	if err != nil {
		return nil, typed("import layer "+name, err)
	}
	lease.Release()
	return s.describeAdded(lease.record), nil
}

func (s *Store) importLayer(ctx context.Context, name string, r io.Reader, opts api.LayerOptions) (*Lease, error) {
	ref, err := s.names.parseUnreserved(name)
	if err != nil {
		return nil, err
	}
	if ref.byDigest() {
		return nil, api.Errorf(api.CodeInvalidRequest, "an import is named by a tag, not a digest")
	}
	placement, err := parsePlacement(opts)
	if err := cmp.Or(err, s.checkImport()); err != nil {
		return nil, err
	}
	ctx, end, err := s.begin(ctx)
	if err != nil {
		return nil, err
	}
	defer end()
	stream := layer.NewStream(ctx, upload{r})
	defer stream.Close()
	if _, err := stream.Peek(); errors.Is(err, io.EOF) && api.CodeOf(err) == "" {
		return nil, invalid("the input is empty")
	}
	return s.assemble(&meter{}, func(a *assembly) (*record, error) {
		l, err := s.addLayer(func(dir string, reserve layer.Reserve) (string, layer.Facts, error) {
			facts, err := placement.Unpack(ctx, dir, stream, reserve)
			switch {
			case err != nil:
				return "", facts, err
			case stream.Exhausted():
				return "", facts, invalid("the tar is cut short: it has no end marker")
			case len(facts.LowerLinks) > 0:
				return "", facts, invalid("the hard link's target %.200q is not in the tar", facts.LowerLinks[0].Target)
			}
			diffID, err := stream.Finish()
			return digestOf(fmt.Appendf(nil, "placed %s %q %t %d:%d", diffID, placement.Path, placement.Chown, placement.UID, placement.GID)), facts, err
		})
		if a.keep(l); err != nil {
			return nil, err
		}
		rec := &record{Name: ref.short, ID: digestOf([]byte("layer " + l.ID)), Source: sourceImport, LayerCount: 1}
		s.setStack(rec, []*storedLayer{l})
		return rec, nil
	})
}

func parsePlacement(opts api.LayerOptions) (layer.Placement, error) {
	p := layer.Placement{Path: path.Clean("/" + opts.Path), Chown: opts.Owner != ""}
	switch top, _, _ := strings.Cut(p.Path[1:], "/"); {
	case opts.Path != "" && !path.IsAbs(opts.Path), len(opts.Path) > api.MaxPathBytes, strings.Contains(opts.Path, "\x00"):
		return p, api.Errorf(api.CodeInvalidRequest, "path must be absolute and at most %d bytes, not %.64q", api.MaxPathBytes, opts.Path)
	case top == "proc" || top == "sys" || top == "dev":
		return p, api.Errorf(api.CodeInvalidRequest, "path cannot be under /proc, /sys or /dev, where no sandbox would see the layer")
	case strings.Contains(p.Path, "/.wh."):
		return p, api.Errorf(api.CodeInvalidRequest, "path cannot have a name that starts with .wh., which marks a deletion")
	case !p.Chown:
		return p, nil
	}
	user, group, hasGroup := strings.Cut(opts.Owner, ":")
	if !hasGroup {
		group = user
	}
	uid, errUser := strconv.ParseUint(user, 10, 32)
	gid, errGroup := strconv.ParseUint(group, 10, 32)
	if errUser != nil || errGroup != nil || max(uid, gid) > api.MaxID {
		return p, api.Errorf(api.CodeInvalidRequest, "owner must be uid or uid:gid, in numbers up to %d, not %.64q", api.MaxID, opts.Owner)
	}
	p.UID, p.GID = int(uid), int(gid)
	return p, nil
}

// DeriveLayer stores what writeTar writes as an image of that one layer.
func (s *Store) DeriveLayer(ctx context.Context, name string, writeTar func(io.Writer) error) (*api.Image, error) {
	return s.Derive(ctx, name, &Lease{}, Config{}, writeTar)
}
