//go:build linux

package build

import (
	"archive/tar"
	"bufio"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"path"
	"strings"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/image"
	"github.com/sandlot-rl/sandlot/internal/image/layer"
)

const whiteoutPrefix = ".wh."

// placer writes the layer that puts files into a stack. Its view shows what it has put, too.
type placer struct {
	*view
	tar *tar.Writer
	// timeless leaves out modification times, which a fresh checkout changes.
	timeless bool
	now      time.Time
	buffer   []byte

	entries, bytes, mostBytes int64
}

// place is a step whose layer fill writes. Its key is that layer's digest, so it covers all that the files depend on.
func (b *build) place(ctx context.Context, s *step, before *image.Lease, fill func(*placer) error) (*image.Lease, bool, error) {
	digest, err := b.digestPlaced(ctx, before, fill)
	if digest == "" {
		return before, false, err
	}
	return b.once(ctx, s, before, []any{"place", digest}, func(*stepLog) (*image.Lease, error) { return b.keep(b.storePlaced(ctx, before, fill)) })
}

// digestPlaced returns "" if fill puts nothing.
func (b *build) digestPlaced(ctx context.Context, before *image.Lease, fill func(*placer) error) (string, error) {
	hash := sha256.New()
	if entries, err := b.writePlaced(ctx, hash, before, true, fill); entries == 0 || err != nil {
		return "", err
	}
	return hex.EncodeToString(hash.Sum(nil)), nil
}

func (b *build) storePlaced(ctx context.Context, before *image.Lease, fill func(*placer) error) (*image.Lease, error) {
	return b.store.Extend(ctx, before, func(w io.Writer) error {
		_, err := b.writePlaced(ctx, w, before, false, fill)
		return err
	})
}

func (b *build) writePlaced(ctx context.Context, w io.Writer, before *image.Lease, timeless bool, fill func(*placer) error) (entries int64, _ error) {
	files, err := openView(ctx, before, nil)
	if err != nil {
		return 0, err
	}
	defer files.close()
	const bufferBytes = 256 << 10
	buffered := bufio.NewWriterSize(w, bufferBytes)
	p := &placer{view: files, tar: tar.NewWriter(buffered), timeless: timeless, now: time.Now(), buffer: make([]byte, bufferBytes), mostBytes: b.DiskMB << 20}
	if err := fill(p); err != nil {
		return 0, err
	}
	return p.entries, errors.Join(p.tar.Close(), buffered.Flush())
}

func (p *placer) write(at string, header tar.Header, body io.Reader) error {
	if strings.HasPrefix(path.Base(at), whiteoutPrefix) {
		return failed("an image cannot hold %.200q, whose name starts with %s", at, whiteoutPrefix)
	}
	if p.entries++; p.entries > layer.MaxEntries || header.Size > p.mostBytes-p.bytes {
		return api.Errorf(api.CodeTooLarge, "it brings more than %d files, or than the build's disk_mb of %d", layer.MaxEntries, p.mostBytes>>20)
	}
	p.bytes += header.Size
	if header.Name, header.Format = at[1:], tar.FormatPAX; p.timeless {
		header.ModTime = time.Time{}
	} else if header.ModTime.IsZero() {
		header.ModTime = p.now
	}
	err := p.tar.WriteHeader(&header)
	for left := header.Size; err == nil && left > 0; {
		chunk := p.buffer[:min(left, int64(len(p.buffer)))]
		if _, err = io.ReadFull(body, chunk); err == nil {
			_, err = p.tar.Write(chunk)
		}
		if left -= int64(len(chunk)); err == nil {
			err = context.Cause(p.ctx)
		}
	}
	return err
}

// makeDirs gives the layer a directory and those above it. One that exists keeps its attributes.
func (p *placer) makeDirs(at string, by owner) error {
	dir, err := p.at(at)
	switch {
	case err != nil:
		return err
	case dir == nil:
		dir = &spot{path: at, Header: tar.Header{Typeflag: tar.TypeDir, Mode: 0o755, Uid: by.uid, Gid: by.gid}}
		if err := p.remember(dir); err != nil {
			return err
		}
	case !dir.isDir():
		return failed("%.200q is not a directory", at)
	case dir.written:
		return nil
	}
	if err := p.makeDirs(path.Dir(at), by); err != nil {
		return err
	}
	dir.written = true
	return p.write(at, dir.Header, nil)
}

// put adds an entry, and any missing parents as that owner's, at a path with no link on the way. A directory
// merges with one that is there, or that a link there leads to: put returns where its contents go.
func (p *placer) put(at string, header tar.Header, body io.Reader, by owner) (string, error) {
	old, err := p.at(at)
	if err != nil {
		return "", err
	}
	placed := &spot{Header: header, path: at, written: true}
	switch {
	case old == nil:
	case placed.isDir() && old.Typeflag == tar.TypeSymlink:
		if at, _, err = p.resolve(at); err != nil {
			return "", err
		}
		return at, p.makeDirs(at, by)
	case placed.isDir() && !old.isDir():
		return "", failed("a directory cannot replace the file %.200q", at)
	case old.isDir() && !placed.isDir():
		return "", failed("a file cannot replace the directory %.200q", at)
	case at == "/":
		return at, nil
	case placed.isDir():
		placed.entry = old.entry
	}
	if err := p.makeDirs(path.Dir(at), by); err != nil {
		return "", err
	}
	if old != nil || placed.isDir() || header.Typeflag == tar.TypeSymlink {
		if err := p.remember(placed); err != nil {
			return "", err
		}
	}
	return at, p.write(at, header, body)
}

func (p *placer) putText(at string, header tar.Header, text string) error {
	header.Typeflag, header.Size = tar.TypeReg, int64(len(text))
	_, err := p.put(at, header, strings.NewReader(text), owner{header.Uid, header.Gid})
	return err
}

// putEmptyDir hides what the stack has in a directory.
func (p *placer) putEmptyDir(at string, header tar.Header) error {
	at, err := p.put(at, header, nil, owner{})
	if err != nil {
		return err
	}
	for known, s := range p.spots {
		if strings.HasPrefix(known, at+"/") && !s.written {
			delete(p.spots, known)
		}
	}
	p.spots[at].entry = nil
	return p.tar.WriteHeader(&tar.Header{Name: path.Join(at, ".wh..wh..opq")[1:], Typeflag: tar.TypeReg})
}
