package e2b

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"regexp"
	"strings"

	"github.com/sandlot-rl/sandlot/api"
)

// A template is base, a snapshot or an image, in that order. Those that are made here are snapshots named NAME:TAG.

const defaultTag = "default"

type templateName struct{ name, tag string }

var templateNameForm = regexp.MustCompile(`^([a-z0-9_-]{1,128})(?::([a-z0-9_.-]{1,64}))?$`)

func parseTemplateName(text string) (templateName, error) {
	parts := templateNameForm.FindStringSubmatch(strings.ToLower(text))
	if parts == nil {
		return templateName{}, invalid("the name %.100q must be up to 128 letters, digits, - and _, and may end in a :tag of up to 64, with dots too", text)
	} else if parts[1] == baseName {
		return templateName{}, invalid("the name %s is taken by the built-in template", baseName)
	}
	return templateName{parts[1], cmp.Or(parts[2], defaultTag)}, nil
}

func (t templateName) String() string { return t.name + ":" + t.tag }

// isOfTemplate takes a name without a tag for all of its tags.
func isOfTemplate(id, wanted string) bool {
	return id == wanted || id+":"+defaultTag == wanted || strings.HasPrefix(id, wanted+":")
}

func isBase(template string) bool { return template == baseName || template == baseName+":"+defaultTag }

// findSnapshot returns nil if no snapshot is that template.
func (c *call) findSnapshot(template string) (*api.Snapshot, error) {
	refs := []string{template}
	if name, err := parseTemplateName(template); err == nil && name.String() != template {
		refs = []string{name.String(), template}
	}
	for _, ref := range refs {
		snap, err := c.svc.GetSnapshot(c.ctx, ref)
		if code := api.CodeOf(err); code != api.CodeSnapshotNotFound && code != api.CodeInvalidRequest {
			return snap, err
		}
	}
	return nil, nil
}

func (c *call) createFromTemplate(template string, req api.CreateRequest) (*api.Sandbox, error) {
	if req.Labels[labelTemplate] = template; isBase(template) {
		return c.createFromBase(req)
	}
	snap, err := c.findSnapshot(template)
	if err != nil {
		return nil, err
	} else if snap != nil {
		req.Snapshot = snap.ID
	} else {
		req.Image = template
	}
	box, err := c.svc.Create(c.repeatable(), req)
	if api.CodeOf(err) == api.CodeImageNotFound {
		return nil, refuse(http.StatusNotFound, "template %.200q not found: it is no snapshot, and %s", template, c.problem(err).Detail)
	}
	return box, err
}

// saveTemplate takes a snapshot, which takes the place of one that has its name.
func (c *call) saveTemplate(sandboxID string, req api.SnapshotRequest) (*api.Snapshot, error) {
	snap, err := c.svc.CreateSnapshot(c.ctx, sandboxID, req)
	if api.CodeOf(err) != api.CodeSnapshotExists {
		return snap, err
	}
	name := req.Name
	req.Name = ""
	unnamed, err := c.svc.CreateSnapshot(c.ctx, sandboxID, req)
	if err != nil {
		return nil, err
	}
	ctx := context.WithoutCancel(c.ctx)
	if err = c.svc.DeleteSnapshot(ctx, name); err == nil {
		snap, err = c.svc.UpdateSnapshot(ctx, unnamed.ID, api.SnapshotUpdate{Name: name})
	}
	if err != nil {
		return nil, errors.Join(err, c.svc.DeleteSnapshot(ctx, unnamed.ID))
	}
	return snap, nil
}

func (c *call) deleteTemplate() error {
	template := c.r.PathValue("template")
	snap, err := c.findSnapshot(template)
	if err != nil {
		return err
	} else if snap == nil {
		return refuse(http.StatusNotFound, "there is no snapshot or built template %.200q", template)
	}
	return c.acknowledge(c.svc.DeleteSnapshot(c.ctx, snap.ID))
}
