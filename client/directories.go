package client

import (
	"context"
	"encoding/json"
	"net/http"
	"net/url"
	"strconv"

	"github.com/sandlot-rl/sandlot/api"
)

func placeQuery(path, user string) url.Values {
	query := url.Values{"path": {path}}
	if user != "" {
		query.Set("user", user)
	}
	return query
}

// Stat describes what is at a path. A symbolic link is described itself, along with its target.
func (c *Client) Stat(ctx context.Context, id string, req api.PathRequest) (*api.FileInfo, error) {
	return fetch[api.FileInfo](ctx, c, request{method: http.MethodGet, path: sandboxPath(id) + "/files/stat", query: placeQuery(req.Path, req.User)})
}

// ListDir returns what a directory holds. It follows a link given as the path, and no other.
func (c *Client) ListDir(ctx context.Context, id string, req api.DirRequest) (*api.DirListing, error) {
	query := placeQuery(req.Path, req.User)
	query.Set("depth", strconv.Itoa(req.Depth))
	return fetch[api.DirListing](ctx, c, request{method: http.MethodGet, path: sandboxPath(id) + "/files/list", query: query})
}

// MakeDir makes a directory and its parents. One that exists is [api.CodePathExists].
func (c *Client) MakeDir(ctx context.Context, id string, req api.PathRequest) (*api.FileInfo, error) {
	if err := requireUTF8([]string{req.Path, req.User}); err != nil {
		return nil, err
	}
	return fetch[api.FileInfo](ctx, c, request{method: http.MethodPost, path: sandboxPath(id) + "/files/mkdir", json: req})
}

// Move renames a file or directory within one filesystem, and makes the new path's parents.
func (c *Client) Move(ctx context.Context, id string, req api.MoveRequest) (*api.FileInfo, error) {
	if err := requireUTF8([]string{req.From, req.To, req.User}); err != nil {
		return nil, err
	}
	return fetch[api.FileInfo](ctx, c, request{method: http.MethodPost, path: sandboxPath(id) + "/files/move", json: req})
}

// Remove removes a file, a link, or a directory with all that is in it. A missing path is no error.
func (c *Client) Remove(ctx context.Context, id string, req api.PathRequest) error {
	if err := requireUTF8([]string{req.Path, req.User}); err != nil {
		return err
	}
	return c.do(ctx, request{method: http.MethodPost, path: sandboxPath(id) + "/files/remove", json: req})
}

// WatchDir emits a started event and then the changes in a directory, until ctx ends or emit fails.
// Once it has started, a broken connection is an error, as changes may have been missed.
func (c *Client) WatchDir(ctx context.Context, id string, req api.WatchRequest, emit func(api.FileEvent) error) error {
	r := request{method: http.MethodGet, path: sandboxPath(id) + "/files/watch", query: placeQuery(req.Path, req.User)}
	r.query.Set("recursive", strconv.FormatBool(req.Recursive))
	r.query.Set("describe", strconv.FormatBool(req.Describe))
	handle := func(text []byte) (bool, error) {
		var line api.WatchEvent
		switch err := json.Unmarshal(text, &line); {
		case err != nil:
			return true, malformedReply(err)
		case line.Error != nil:
			return true, line.Error
		case line.Event == nil:
			return false, nil
		}
		r.once = true
		if err := emit(*line.Event); err != nil {
			return true, callerError(api.CodeCancelled, err)
		}
		return false, nil
	}
	return c.retry(ctx, &r, func() error { return c.follow(ctx, &r, handle) })
}
