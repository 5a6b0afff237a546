package e2b

import (
	"bufio"
	"cmp"
	"compress/gzip"
	"errors"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"path"
	"strings"

	"github.com/sandlot-rl/sandlot/api"
)

func (c *call) transferFile() error {
	switch c.r.Method {
	case http.MethodGet, http.MethodHead:
		return c.download()
	case http.MethodPost:
		written, err := c.upload()
		if c.drain(); err != nil {
			return err
		}
		return c.reply(http.StatusOK, written)
	}
	return api.Errorf(api.CodeMethodNotAllowed, "/files takes GET and POST")
}

func (c *call) download() error {
	file := c.at(c.r.URL.Query().Get("path"))
	if file.User != "" { // whose home a read does not know
		info, err := c.svc.Stat(c.ctx, c.box.ID, file)
		if err != nil {
			return err
		}
		file.Path = info.Path
	}
	source, err := c.svc.ReadFile(c.ctx, c.box.ID, file.Path)
	if err != nil {
		return err
	}
	defer source.Close()
	// Until the first byte is sent, a failure can still be a typed reply.
	data := bufio.NewReaderSize(source, 32<<10)
	if _, err := data.Peek(1); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	// A workload's file must not become a page of this origin.
	header := c.w.Header()
	header.Set("Content-Type", "application/octet-stream")
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": path.Base(file.Path)}))
	if c.r.Method == http.MethodHead {
		return nil
	}
	if _, err := data.WriteTo(struct{ io.Writer }{c.w}); err != nil {
		panic(http.ErrAbortHandler) // so that it cannot pass for whole
	}
	return nil
}

type writtenFile struct {
	Name     string            `json:"name"`
	Path     string            `json:"path"`
	Type     string            `json:"type"`
	Metadata map[string]string `json:"metadata,omitempty"`
}

func (c *call) upload() ([]*writtenFile, error) {
	attributes, err := attributesIn(c.r.Header)
	if err != nil {
		return nil, err
	}
	var body io.Reader = c.r.Body
	if coding := c.r.Header.Get("Content-Encoding"); coding == "gzip" {
		if body, err = gzip.NewReader(body); err != nil {
			return nil, invalid("the body is not gzip: %w", err)
		}
	} else if coding != "" && coding != "identity" {
		return nil, unsupported("a Content-Encoding other than gzip")
	}
	given := c.r.URL.Query().Get("path")
	media, parameters, _ := mime.ParseMediaType(c.r.Header.Get("Content-Type"))
	if media != "multipart/form-data" {
		file, err := c.writeFile(given, body, attributes)
		return []*writtenFile{file}, err
	}
	var written []*writtenFile
	for parts := multipart.NewReader(body, parameters["boundary"]); ; {
		part, err := parts.NextRawPart()
		ended := err == io.EOF //nolint:errorlint // a wrapped EOF is a form that was cut short
		switch {
		case ended && len(written) == 0:
			return nil, invalid("the form has no part named file")
		case ended:
			return written, nil
		case err != nil:
			return nil, invalid("the form is malformed: %w", err)
		case part.FormName() != "file":
			continue
		case given != "" && len(written) > 0:
			return nil, invalid("path takes one file; without it, each part's filename is its path")
		}
		// Not part.FileName, which drops the directories.
		_, disposition, _ := mime.ParseMediaType(part.Header.Get("Content-Disposition"))
		file, err := c.writeFile(cmp.Or(given, disposition["filename"]), part, attributes)
		if err != nil {
			return nil, err
		}
		written = append(written, file)
	}
}

func (c *call) writeFile(to string, data io.Reader, attributes map[string]string) (*writtenFile, error) {
	if to == "" {
		return nil, invalid("give a path, or a filename for each part")
	}
	file := c.at(to)
	if err := c.svc.WriteFile(c.ctx, c.box.ID, file.Path, data, api.FileOptions{User: file.User, Attributes: attributes}); err != nil {
		return nil, err
	}
	info := &api.FileInfo{Path: path.Clean(file.Path), Attributes: attributes}
	if !path.IsAbs(file.Path) {
		// The home, not the file, which a command may have taken already.
		home, err := c.svc.Stat(c.ctx, c.box.ID, c.at("~"))
		if err != nil {
			return nil, err
		}
		info.Path = path.Join(home.Path, file.Path[1:])
	}
	e := entryOf(info)
	return &writtenFile{e.Name, e.Path, "file", e.Metadata}, nil
}

func attributesIn(header http.Header) (map[string]string, error) {
	const maxMetadataBytes = 4096
	attributes, size := map[string]string{}, 0
	for name, values := range header {
		key, found := strings.CutPrefix(strings.ToLower(name), "x-metadata-")
		if !found {
			continue
		} else if key == "" || strings.ContainsFunc(values[0], func(r rune) bool { return r < ' ' || r > '~' }) {
			return nil, invalid("the metadata %.64q needs a name, and a value of printable ASCII", key)
		} else if size += len(key) + len(values[0]); size > maxMetadataBytes {
			return nil, invalid("a file's metadata may have %d bytes", maxMetadataBytes)
		}
		attributes[metadataPrefix+key] = values[0]
	}
	return attributes, nil
}
