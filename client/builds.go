package client

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/sandlot-rl/sandlot/api"
)

// BuildImage builds a Dockerfile. Its context is a tar, compressed or not, or nil for none. It calls
// progress, if that is not nil. It is retried only until the first event, and only if the tar is an [io.Seeker].
func (c *Client) BuildImage(ctx context.Context, req api.BuildRequest, contextTar io.Reader, progress func(api.BuildEvent)) (image *api.Image, err error) {
	r := request{method: http.MethodPost, path: "/v1/images/build", upload: contextTar}
	if r.query, err = buildQuery(req); err != nil {
		return nil, err
	}
	handle := func(line []byte) (bool, error) {
		var event api.BuildEvent
		if err := json.Unmarshal(line, &event); err != nil {
			return true, malformedReply(err)
		}
		if event.Error != nil {
			return true, event.Error
		}
		if image = event.Image; image == nil && progress != nil {
			r.once = true
			progress(event)
		}
		return image != nil, nil
	}
	err = c.retry(ctx, &r, func() error { return c.follow(ctx, &r, handle) })
	return image, err
}

// BuildDir is BuildImage with a local directory as the context. What its .dockerignore leaves out is not sent.
func (c *Client) BuildDir(ctx context.Context, req api.BuildRequest, dir string, progress func(api.BuildEvent)) (*api.Image, error) {
	packer, err := newContextPacker(dir, req)
	if err != nil {
		return nil, err
	}
	defer packer.close()
	return c.BuildImage(ctx, req, packer, progress)
}

// PruneBuildCache forgets the cached steps that no build is using: a project's own, or with no project everyone's.
func (c *Client) PruneBuildCache(ctx context.Context) (*api.Pruned, error) {
	return fetch[api.Pruned](ctx, c, request{method: http.MethodDelete, path: "/v1/images/build/cache"})
}

func buildQuery(req api.BuildRequest) (url.Values, error) {
	if size := len(req.DockerfileText); size > api.MaxDockerfileTextBytes {
		return nil, api.Errorf(api.CodeTooLarge, "the Dockerfile has %d bytes, and one outside the context may have %d", size, api.MaxDockerfileTextBytes)
	}
	query := url.Values{"allow": req.Allow}
	for name, value := range req.Args {
		if strings.Contains(name, "=") {
			return nil, invalid("the build argument %.64q has an = in its name", name)
		}
		query.Add("arg", name+"="+value)
	}
	for name, text := range map[string]string{
		"name": req.Name, "dockerfile": req.Dockerfile, "dockerfile_text": req.DockerfileText, "target": req.Target, "runtime": req.Runtime,
	} {
		if text != "" {
			query.Set(name, text)
		}
	}
	for name, number := range map[string]float64{
		"timeout_seconds": req.TimeoutSeconds, "cpus": req.CPUs, "memory_mb": float64(req.MemoryMB), "disk_mb": float64(req.DiskMB),
	} {
		if number != 0 {
			query.Set(name, strconv.FormatFloat(number, 'f', -1, 64))
		}
	}
	if req.NoCache {
		query.Set("no_cache", "true")
	}
	return query, nil
}
