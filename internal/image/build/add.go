//go:build linux

package build

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/image/layer"
	"github.com/sandlot-rl/sandlot/internal/pattern"
)

// What ADD does beyond COPY: it fetches addresses, and unpacks archives.

const replyLimit = time.Minute

var checksumPattern = pattern.Lazy(`^sha256:[0-9a-f]{64}$`)

func isAddress(source string) bool {
	return strings.HasPrefix(source, "http://") || strings.HasPrefix(source, "https://")
}

func (c *copying) checkAddresses() error {
	switch fetches := slices.ContainsFunc(c.SourcePaths, isAddress); {
	case !c.isAdd && fetches:
		return refused("COPY takes no address: use ADD")
	case !c.isAdd:
		return nil
	case c.checksum != "" && (!fetches || len(c.SourcePaths) > 1 || !checksumPattern().MatchString(c.checksum)):
		return refused("--checksum takes sha256:HEX, for one address")
	}
	return checkNoGit(c.SourcePaths)
}

// download is a file that lasts as long as its build.
type download struct {
	name, file string
	modified   time.Time
}

func (b *build) download(ctx context.Context, address, checksum string) (*download, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, failed("%.300s", err.Error())
	}
	// With no proxy, and a redirect is held to the allow-list too.
	client := http.Client{Transport: &http.Transport{
		DialContext:       func(ctx context.Context, _, address string) (net.Conn, error) { return b.Host.Dial(ctx, address) },
		DisableKeepAlives: true, DisableCompression: true, TLSHandshakeTimeout: replyLimit, ResponseHeaderTimeout: replyLimit,
	}}
	reply, err := client.Do(request)
	if failure, ok := errors.AsType[*url.Error](err); ok {
		return nil, failed("%.500s", failure.Error())
	} else if err != nil {
		return nil, err
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		return nil, failed("the server answered %d", reply.StatusCode)
	}
	lease, file, digest, err := b.store.DraftFile(ctx, outside{reply.Body, "the download broke off"}, b.DiskMB<<20)
	if _, err := b.keep(lease, err); err != nil {
		return nil, err
	}
	if checksum != "" && digest != checksum {
		return nil, failed("the download has the checksum %s", digest)
	}
	modified, _ := http.ParseTime(reply.Header.Get("Last-Modified")) // without one, it is the time of the step
	return &download{name: path.Base(request.URL.Path), file: file, modified: modified}, nil
}

// outside keeps a failure to read what a build brought from passing for the node's.
type outside struct {
	io.Reader
	what string
}

func (o outside) Read(p []byte) (int, error) {
	n, err := o.Reader.Read(p)
	if err != nil && err != io.EOF { //nolint:errorlint // a wrapped EOF is a failure
		err = o.blame(err)
	}
	return n, err
}

func (o outside) blame(err error) error {
	if code := api.CodeOf(err); code != "" && code != api.CodeInvalidImage {
		return fmt.Errorf("%s: %w", o.what, err)
	}
	return failed("%s: %.300s", o.what, err.Error())
}

func (c *copier) copyDownload(d *download) error {
	open := func() (*os.File, error) { return os.Open(d.file) }
	if c.unpack != nil && *c.unpack {
		if unpacked, err := c.unpackFile(open); unpacked || err != nil {
			return err
		}
	}
	at, err := c.destinationOf(d.name)
	if err != nil {
		return err
	}
	file, err := open()
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err == nil {
		_, err = c.into.put(at, c.adjusted(tar.Header{Typeflag: tar.TypeReg, Mode: 0o600, Size: info.Size(), ModTime: d.modified}), file, c.owner)
	}
	return err
}

// unpackFile reports whether the file is a tar, compressed or not. It goes by the contents.
func (c *copier) unpackFile(open func() (*os.File, error)) (unpacked bool, _ error) {
	file, err := open()
	if err != nil {
		return false, err
	}
	defer file.Close()
	stream := layer.NewStream(c.into.ctx, file)
	defer stream.Close()
	archive := tar.NewReader(stream)
	contents := outside{archive, "the archive is damaged"}
	var top string
	for {
		header, err := archive.Next()
		switch {
		case err == nil || errors.Is(err, tar.ErrInsecurePath):
		case !unpacked && api.CodeOf(err) != api.CodeHostUnsupported:
			return false, context.Cause(c.into.ctx)
		case err == io.EOF: //nolint:errorlint // a wrapped EOF is a failure
			return true, nil
		default:
			return true, contents.blame(err)
		}
		if !unpacked {
			if top, err = c.destinationDir(); err != nil {
				return true, err
			}
		}
		if unpacked, err = true, c.unpackEntry(top, header, contents); err != nil {
			return true, err
		}
	}
}

func (c *copier) unpackEntry(top string, from *tar.Header, body io.Reader) error {
	header := tar.Header{
		Typeflag: from.Typeflag, Mode: from.Mode & 0o7777, Uid: max(from.Uid, 0), Gid: max(from.Gid, 0), ModTime: from.ModTime, PAXRecords: map[string]string{},
	}
	for name, value := range from.PAXRecords {
		if strings.HasPrefix(name, "SCHILY.") {
			header.PAXRecords[name] = value
		}
	}
	at, err := c.locate(top, from.Name)
	switch from.Typeflag {
	case tar.TypeReg, tar.TypeCont, tar.TypeGNUSparse:
		header.Typeflag, header.Size = tar.TypeReg, from.Size
	case tar.TypeSymlink:
		header.Linkname = from.Linkname
	case tar.TypeLink:
		if err == nil {
			header.Linkname, err = c.locate(top, from.Linkname)
		}
	case tar.TypeDir, tar.TypeFifo:
	default: // no layer holds a device
		return nil
	}
	if err != nil || at == top && from.Typeflag == tar.TypeDir {
		return err
	}
	if c.chown != "" {
		header.Uid, header.Gid = c.owner.uid, c.owner.gid
	}
	_, err = c.into.put(at, header, body, c.owner)
	return err
}

// locate returns where an archive's name goes. Links on the way resolve within the image.
func (c *copier) locate(top, name string) (string, error) {
	name = path.Clean(strings.TrimLeft(name, "/"))
	if name == ".." || strings.HasPrefix(name, "../") {
		return "", failed("the archive's path %.200q leads out of the destination", name)
	}
	dir, _, err := c.into.resolve(path.Join(top, path.Dir(name)))
	return path.Join(dir, path.Base(name)), err
}
