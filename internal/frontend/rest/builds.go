package rest

import (
	"cmp"
	"net/http"
	"strconv"
	"strings"

	"github.com/sandlot-rl/sandlot/api"
)

func buildRoutes() []route {
	return []route{
		{
			method: http.MethodPost, path: "/v1/images/build", name: "buildImage", summary: "Build a Dockerfile from a tar of its context, and stream the steps",
			query: []parameter{
				{name: "name", required: true, doc: "The image's name."},
				{name: "dockerfile", doc: "A path in the context. Default: Dockerfile."},
				{name: "dockerfile_text", doc: "The Dockerfile itself, in place of dockerfile."},
				{name: "target", doc: "The stage to build. Default: the last."},
				{name: "arg", repeated: true, doc: "NAME=VALUE, for an ARG."},
				{name: "allow", repeated: true, doc: "An entry of the allow-list for RUN and ADD. Default: no network."},
				{name: "no_cache", kind: "boolean", doc: "Run each step afresh."},
				{name: "timeout_seconds", kind: "number", doc: "For the whole build. Default: 3600."},
				{name: "runtime", doc: "native or gvisor, for each RUN. Default: the first of those that the node has."},
				{name: "cpus", kind: "number", doc: "For each RUN. Default: 2."},
				{name: "memory_mb", kind: "integer", doc: "For each RUN. Default: 2048."},
				{name: "disk_mb", kind: "integer", doc: "The most that one step may write. Default: 10240."},
			},
			request: content{media: mediaTar}, status: http.StatusOK, reply: linesOf[api.BuildEvent](), handle: buildImage,
		},
		{
			method: http.MethodDelete, path: "/v1/images/build/cache", name: "pruneBuildCache", summary: "Forget the cached steps that no build is using",
			status: http.StatusOK, reply: jsonOf[api.Pruned](), handle: func(c *call) error { return c.reply(c.svc.PruneBuildCache(c.ctx)) },
		},
	}
}

func buildImage(c *call) error {
	if !c.caller.May(api.ScopeRun) {
		return api.Errorf(api.CodeForbidden, "a build runs commands, so it also needs a key with the scope %s", api.ScopeRun)
	}
	req, err := decodeBuild(c)
	if err != nil {
		return err
	}
	image, err := c.svc.BuildImage(c.ctx, req, &c.body, func(event api.BuildEvent) {
		_ = c.sendLine(event) // a caller that has gone also ends c.ctx
	})
	return endLines(c, err, api.BuildEvent{Type: api.BuildImage, Image: image}, func(problem *api.Error) api.BuildEvent {
		return api.BuildEvent{Type: api.BuildFailed, Error: problem}
	})
}

func decodeBuild(c *call) (api.BuildRequest, error) {
	q := c.query
	req := api.BuildRequest{
		Name: q.Get("name"), Dockerfile: q.Get("dockerfile"), DockerfileText: q.Get("dockerfile_text"), Target: q.Get("target"),
		Allow: q["allow"], Runtime: q.Get("runtime"), Args: map[string]string{},
	}
	for _, pair := range q["arg"] {
		name, value, found := strings.Cut(pair, "=")
		if !found || name == "" {
			return req, invalid(`query parameter "arg" must be NAME=VALUE, not %s`, quote(pair))
		}
		req.Args[name] = value
	}
	number := func(text string) (float64, error) { return strconv.ParseFloat(text, 64) }
	integer := func(text string) (int64, error) { return strconv.ParseInt(text, 10, 64) }
	var errs [5]error
	req.NoCache, errs[0] = queryValue(c, "no_cache", "true or false", strconv.ParseBool)
	req.TimeoutSeconds, errs[1] = queryValue(c, "timeout_seconds", "a number", number)
	req.CPUs, errs[2] = queryValue(c, "cpus", "a number", number)
	req.MemoryMB, errs[3] = queryValue(c, "memory_mb", "an integer", integer)
	req.DiskMB, errs[4] = queryValue(c, "disk_mb", "an integer", integer)
	return req, cmp.Or(errs[:]...)
}
