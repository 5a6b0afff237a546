package client

import (
	"context"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/sandlot-rl/sandlot/api"
)

// WriteFile stores r at path, making missing parents. A relative path starts from the sandbox's
// working directory. A failed upload leaves an existing file as it was.
func (c *Client) WriteFile(ctx context.Context, id, path string, r io.Reader, opts api.FileOptions) error {
	query := placeQuery(path, opts.User)
	if opts.Mode != nil {
		query.Set("mode", strconv.FormatUint(uint64(*opts.Mode), 8))
	}
	for name, value := range opts.Attributes {
		if strings.Contains(name, "=") {
			return invalid("the attribute %.64q must have a name with no =", name)
		}
		query.Add("attribute", name+"="+value)
	}
	return c.do(ctx, request{method: http.MethodPut, path: sandboxPath(id) + "/files", query: query, upload: r})
}

// ReadFile returns a file's contents. The reader fails, rather than ends, if the transfer breaks.
func (c *Client) ReadFile(ctx context.Context, id, path string) (io.ReadCloser, error) {
	return c.open(ctx, request{method: http.MethodGet, path: sandboxPath(id) + "/files", query: url.Values{"path": {path}}})
}

// WriteArchive unpacks the tar in r into the directory at path, which is made if missing.
// One that exists keeps its own mode and owner.
func (c *Client) WriteArchive(ctx context.Context, id, path string, r io.Reader) error {
	return c.do(ctx, request{method: http.MethodPut, path: sandboxPath(id) + "/archive", query: url.Values{"path": {path}}, upload: r})
}

// ReadArchive returns a tar of a directory's contents, named from "./". Anything else, a symbolic
// link included, is one entry under its base name; a trailing slash follows a link.
// The sandbox decides what the tar holds, so unpack it with care, as [Client.Download] does.
func (c *Client) ReadArchive(ctx context.Context, id, path string) (io.ReadCloser, error) {
	return c.open(ctx, request{method: http.MethodGet, path: sandboxPath(id) + "/archive", query: url.Values{"path": {path}}})
}
