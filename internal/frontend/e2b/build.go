package e2b

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"math"
	"net/http"
	"strings"

	"github.com/google/uuid"

	"github.com/sandlot-rl/sandlot/api"
)

const defaultTemplateCPUs = 2

func (c *call) checkMayBuild() error {
	if !c.caller.May(api.ScopeRun) {
		return api.Errorf(api.CodeForbidden, "a build needs a key with the scopes %s and %s", api.ScopeImages, api.ScopeRun)
	}
	return nil
}

func (c *call) requestBuild() error {
	req := struct {
		Name          string   `json:"name"`
		Alias         string   `json:"alias"`
		Tags          []string `json:"tags"`
		CPUCount      int      `json:"cpuCount"`
		MemoryMB      int64    `json:"memoryMB"`
		MinFreeDiskMB int64    `json:"minFreeDiskMb"`
	}{CPUCount: defaultTemplateCPUs, MemoryMB: api.DefaultMemoryMB}
	if err := cmp.Or(c.checkMayBuild(), c.decode(&req)); err != nil {
		return err
	}
	name, tag, tagged := strings.Cut(cmp.Or(req.Name, req.Alias), ":")
	if tagged {
		req.Tags = append([]string{tag}, req.Tags...)
	} else if len(req.Tags) == 0 {
		req.Tags = []string{defaultTag}
	}
	names, err := withTags(name, req.Tags)
	switch {
	case err != nil:
		return err
	case req.CPUCount < 1 || req.CPUCount > math.MaxInt16:
		return invalid("cpuCount must be from 1 to %d, not %d", math.MaxInt16, req.CPUCount)
	case req.MemoryMB < api.MinMemoryMB || req.MemoryMB > api.MaxMemoryMB:
		return invalid("memoryMB must be from %d to %d, not %d", api.MinMemoryMB, api.MaxMemoryMB, req.MemoryMB)
	case req.MinFreeDiskMB < 0 || req.MinFreeDiskMB > api.MaxDiskMB/2:
		return invalid("minFreeDiskMb must be from 0 to %d, not %d", api.MaxDiskMB/2, req.MinFreeDiskMB)
	}
	name = names[0].name
	if err := c.checkNotAProject(name); err != nil {
		return err
	}
	diskMB := max(api.DefaultDiskMB, req.MinFreeDiskMB+req.MinFreeDiskMB/8) // the filesystem takes a part
	b := &build{id: uuid.NewString(), key: draftKey{c.caller.ProjectID, name}, names: names, size: size{req.CPUCount, req.MemoryMB, diskMB}}
	if err := c.builds.add(b); err != nil {
		return err
	}
	return c.reply(http.StatusAccepted, map[string]any{
		"templateID": name, "buildID": b.id, "public": false, "names": []string{name}, "aliases": []string{name}, "tags": tagsIn(names),
	})
}

type buildRequest struct {
	FromImage         string                     `json:"fromImage"`
	FromTemplate      string                     `json:"fromTemplate"`
	FromImageRegistry map[string]json.RawMessage `json:"fromImageRegistry"`
	Force             bool                       `json:"force"`
	Steps             []step                     `json:"steps"`
	StartCmd          string                     `json:"startCmd"`
	ReadyCmd          string                     `json:"readyCmd"`
}

func (req *buildRequest) check() error {
	total := 0
	for _, s := range req.Steps {
		for _, arg := range s.Args {
			total += len(arg) + 1
		}
	}
	switch {
	case (req.FromImage == "") == (req.FromTemplate == ""):
		return invalid("give exactly one of fromImage and fromTemplate")
	case !imageForm().MatchString(req.FromImage + req.FromTemplate):
		return invalid("%.200q is no name for an image or a template", req.FromImage+req.FromTemplate)
	case req.FromImageRegistry != nil:
		return unsupported("registry credentials in a build: the node pulls with those of its operator")
	case len(req.Steps) > maxSteps || total > api.MaxDockerfileTextBytes:
		return invalid("a build may have %d steps, with %d bytes of arguments", maxSteps, api.MaxDockerfileTextBytes)
	case len(req.StartCmd)+len(req.ReadyCmd) > maxStartupBytes:
		return invalid("startCmd and readyCmd may have %d bytes together", maxStartupBytes)
	}
	return nil
}

func (c *call) startBuild() error {
	if err := c.checkMayBuild(); err != nil {
		return err
	}
	key, id := c.draftKey(), c.r.PathValue("build")
	b := c.builds.find(key, id)
	if b == nil {
		return noBuild(key, id)
	}
	req := new(buildRequest)
	err := c.decode(req)
	if !b.log.begin() {
		return invalid("the build %s has been started already", id)
	} else if err = cmp.Or(err, req.check()); err != nil {
		c.builds.finish(b, c.reasonFor(err))
		return err
	}
	// The build outlasts this request, but not its key.
	ctx, svc, leave := c.Access.Enter(context.Background(), c.all, c.caller)
	ctx, cancel := context.WithTimeoutCause(ctx, buildLimit, api.Errorf(api.CodeBuildFailed, "the build took more than %v", buildLimit))
	worker := &builder{call: &call{server: c.server, ctx: ctx, svc: svc, caller: c.caller, r: c.r.Clone(ctx)}, build: b, req: req}
	go func() {
		defer leave()
		defer cancel()
		worker.builds.finish(b, worker.reasonFor(worker.run()))
	}()
	return c.reply(http.StatusAccepted, nil)
}

func (c *call) reasonFor(err error) *reason {
	if err == nil {
		return nil
	}
	why := &reason{Message: c.problem(err).Detail, Step: stepBase}
	if failed, ok := errors.AsType[*stepError](err); ok {
		why.Step = failed.step
	}
	return why
}
