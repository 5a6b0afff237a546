package e2b

import (
	"bytes"
	"cmp"
	"encoding/json"
	"io"
	"net/http"
	"strings"

	"github.com/sandlot-rl/sandlot/api"
)

// Replicas are the other servers of a cluster. A build, a watcher that polls and a sandbox's samples are each in the
// memory of one, to which the others pass its requests.
type Replicas interface {
	// Hold takes the test of whether this server has what a key stands for.
	Hold(func(key string) bool)
	// Pass has a request answered by the server that has the key, or is to have it, unless that is this one.
	// With an error, nothing has been written.
	Pass(w http.ResponseWriter, r *http.Request, key string) (passed bool, err error)
}

// A key is one of these kinds, the project or sandbox that owns the thing, and its name.
const ofDraft, ofBuild, ofWatcher, ofSamples = "draft", "build", "watcher", "samples"

// passOn takes the pattern or path of a call whose caller is known.
func (c *call) passOn(route string) (passed bool, _ error) {
	if c.Replicas == nil {
		return false, nil
	}
	var key []string
	switch route {
	case "POST /v3/templates":
		var req struct{ Name, Alias string }
		c.peek(&req)
		name, _, _ := strings.Cut(strings.ToLower(cmp.Or(req.Name, req.Alias)), ":")
		key = []string{ofDraft, c.caller.ProjectID, name}
	case "GET /templates/{template}/files/{hash}", "PUT /templates/{template}/files/{hash}":
		key = []string{ofDraft, c.caller.ProjectID, c.r.PathValue("template")}
	case "POST /v2/templates/{template}/builds/{build}", "GET /templates/{template}/builds/{build}/status":
		key = []string{ofBuild, c.caller.ProjectID, c.r.PathValue("build")}
	case "GET /sandboxes/{id}/metrics":
		key = []string{ofSamples, c.r.PathValue("id"), ""}
	case "/filesystem.Filesystem/GetWatcherEvents", "/filesystem.Filesystem/RemoveWatcher":
		var req watcherRequest
		c.peek(&req)
		key = []string{ofWatcher, c.box.ID, req.WatcherID}
	default:
		return false, nil
	}
	return c.Replicas.Pass(c.w, c.r, shorten(strings.Join(key, " ")))
}

// peek decodes what it can of the body, and leaves all of it to be read again. Whoever answers reports its faults.
func (c *call) peek(into any) {
	var read bytes.Buffer
	_ = json.NewDecoder(io.TeeReader(io.LimitReader(c.r.Body, api.MaxRequestBytes), &read)).Decode(into)
	c.r.Body = struct {
		io.Reader
		io.Closer
	}{io.MultiReader(&read, c.r.Body), c.r.Body}
}

func (s *server) holds(key string) (held bool) {
	kind, rest, _ := strings.Cut(key, " ")
	owner, name, _ := strings.Cut(rest, " ")
	switch kind {
	case ofDraft, ofBuild:
		s.builds.mu.Lock()
		defer s.builds.mu.Unlock()
		return kind == ofDraft && s.builds.drafts[draftKey{owner, name}] != nil || kind == ofBuild && s.builds.byID[name] != nil
	case ofWatcher:
		_, held = s.watchers.Load(watcherKey{owner, name})
	case ofSamples:
		s.samples.mu.Lock()
		defer s.samples.mu.Unlock()
		held = s.samples.bySandbox.Contains(owner)
	}
	return held
}
