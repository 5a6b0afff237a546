package e2b

import (
	"archive/tar"
	"bufio"
	"compress/gzip"
	"errors"
	"io"
	"math"
	"net/http"
	"net/url"
	"os"
	"path"
	"strings"
	"sync/atomic"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/pattern"
)

const (
	forUpload = "e2b upload"
	// These are for one project. All together may have projectsWorth times as much.
	maxUploads, maxUploadBytes = 2048, 4 << 30
)

var hashForm = pattern.Lazy(`^[\w-]{1,128}$`)

// upload is the archive of a COPY. It stays, in a file with no name, while a build of its template is under way.
type upload struct {
	// writing has a value while a request sends it, so that builds of one name spool it once.
	writing chan struct{}
	file    atomic.Pointer[os.File] // set once it is whole
	bytes   int64                   // under builds.mu
}

func (c *call) uploadSubject() string { return c.r.PathValue("template") + ":" + c.r.PathValue("hash") }

func (c *call) uploadLink() error {
	hash := c.r.PathValue("hash")
	if !hashForm().MatchString(hash) {
		return invalid("the hash %.200q must be up to 128 letters, digits, - and _", hash)
	}
	u, err := c.builds.expectUpload(c.draftKey(), hash)
	if err != nil {
		return err
	}
	link := url.URL{Scheme: "http", Host: c.r.Host, Path: c.r.URL.Path, RawQuery: url.Values{"ticket": {c.Access.Ticket(c.caller.ID, forUpload, c.uploadSubject())}}.Encode()}
	if c.r.TLS != nil || c.r.Header.Get("X-Forwarded-Proto") == "https" {
		link.Scheme = "https"
	}
	return c.reply(http.StatusCreated, map[string]any{"present": u.file.Load() != nil, "url": link.String()})
}

func (c *call) receiveUpload() error {
	if c.caller = c.Access.Redeem(c.r.URL.Query().Get("ticket"), forUpload, c.uploadSubject()); c.caller == nil {
		return refuse(http.StatusUnauthorized, "the upload's ticket is missing or wrong, or its API key has been revoked")
	}
	if passed, err := c.passOn(c.r.Pattern); passed {
		return err
	}
	defer c.drain()
	key := c.draftKey()
	u, err := c.builds.expectUpload(key, c.r.PathValue("hash"))
	if err != nil {
		return err
	}
	select {
	case <-c.ctx.Done():
		return c.ctx.Err()
	case u.writing <- struct{}{}:
	}
	_ = http.NewResponseController(c.w).SetReadDeadline(time.Now().Add(waitLimit)) // without one, the client's end bounds it
	spooled := u.file.Load() != nil
	if !spooled {
		err = c.spool(key, u)
	}
	if <-u.writing; spooled {
		_, err = io.Copy(io.Discard, io.LimitReader(c.r.Body, maxUploadBytes))
	}
	if err != nil {
		return err
	}
	return c.reply(http.StatusOK, nil)
}

func (c *call) spool(key draftKey, u *upload) error {
	size := c.r.ContentLength
	if size < 0 {
		return refuse(http.StatusLengthRequired, "an upload needs a Content-Length")
	} else if err := c.builds.reserve(key, u, size); err != nil {
		return err
	}
	file, err := os.CreateTemp(c.SpoolDir, "e2b-upload-")
	if err == nil {
		err = os.Remove(file.Name())
	}
	if err == nil {
		if _, err = io.Copy(file, c.r.Body); errors.Is(err, io.ErrUnexpectedEOF) {
			err = invalid("the upload was cut short")
		}
	}
	return c.builds.settle(key, c.r.PathValue("hash"), u, file, err)
}

func (u *upload) open() (*tar.Reader, error) {
	raw := bufio.NewReader(io.NewSectionReader(u.file.Load(), 0, math.MaxInt64))
	if magic, _ := raw.Peek(2); string(magic) != "\x1f\x8b" {
		return tar.NewReader(raw), nil
	}
	unzipped, err := gzip.NewReader(raw)
	return tar.NewReader(unzipped), err
}

func (u *upload) startsWithLink(name string) bool {
	archive, err := u.open()
	if err != nil {
		return false // the build reports it
	}
	first, err := archive.Next()
	return err == nil && first.Typeflag == tar.TypeSymlink && path.Join("/", first.Name) == name
}

func (c copied) addTo(buildContext *tar.Writer) error {
	archive, err := c.files.open()
	if err != nil {
		return err
	}
	inContext := func(name string) string { return c.step + strings.TrimSuffix(path.Join("/", name), "/") }
	if err := buildContext.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: c.step, Mode: 0o755}); err != nil {
		return err
	}
	for {
		entry, err := archive.Next()
		if err == io.EOF {
			return nil
		} else if err != nil {
			return err
		}
		header := &tar.Header{Typeflag: entry.Typeflag, Name: inContext(entry.Name), Linkname: entry.Linkname, Mode: entry.Mode & 0o7777, ModTime: entry.ModTime}
		switch entry.Typeflag {
		case tar.TypeReg:
			header.Size = entry.Size
		case tar.TypeLink:
			header.Linkname = inContext(entry.Linkname)
		case tar.TypeDir, tar.TypeSymlink:
		default:
			return api.Errorf(api.CodeInvalidArchive, "%.200q is no file, directory or link", entry.Name)
		}
		if c.rename != "" {
			header.Name = inContext(c.rename)
		}
		if err := buildContext.WriteHeader(header); err != nil {
			return err
		} else if _, err := io.CopyN(buildContext, archive, header.Size); err != nil {
			return err
		}
	}
}
