package e2b

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/pattern"
)

// A template is base, a snapshot or an image, in that order. Those that are made here are snapshots named NAME:TAG.

const defaultTag = "default"

type templateName struct{ name, tag string }

var templateNameForm = pattern.Lazy(`^([a-z0-9_-]{1,128})(?::([a-z0-9_.-]{1,64}))?$`)

func parseTemplateName(text string) (templateName, error) {
	parts := templateNameForm().FindStringSubmatch(strings.ToLower(text))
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

func isBuilt(snap api.Snapshot) bool { return snap.Labels[labelBuild] != "" }

func noTemplate(template string) error {
	return refuse(http.StatusNotFound, "there is no snapshot or built template %.200q", template)
}

// findSnapshot returns nil if no snapshot is that template. A build's ID serves as a tag.
func (c *call) findSnapshot(template string) (*api.Snapshot, error) {
	refs := []string{template}
	name, err := parseTemplateName(template)
	if err == nil && name.String() != template {
		refs = []string{name.String(), template}
	}
	for _, ref := range refs {
		snap, err := c.svc.GetSnapshot(c.ctx, ref)
		if code := api.CodeOf(err); code != api.CodeSnapshotNotFound && code != api.CodeInvalidRequest {
			return snap, err
		}
	}
	if uuid.Validate(name.tag) == nil {
		tags, err := c.tagsOf(name.name)
		if i := slices.IndexFunc(tags, func(snap api.Snapshot) bool { return buildIDOf(&snap) == name.tag }); i >= 0 {
			return &tags[i], nil
		}
		return nil, err
	}
	return nil, nil
}

// withSnapshot passes use what findSnapshot returns, and does so again if a rebuild has replaced that meanwhile.
func (c *call) withSnapshot(template string, use func(*api.Snapshot) error) error {
	for tried := ""; ; {
		snap, err := c.findSnapshot(template)
		if err != nil {
			return err
		}
		if err = use(snap); api.CodeOf(err) != api.CodeSnapshotNotFound || snap == nil || snap.ID == tried {
			return err
		}
		tried = snap.ID
	}
}

func (c *call) createFromTemplate(template string, req api.CreateRequest) (box *api.Sandbox, err error) {
	create := func() (err error) {
		box, err = c.svc.Create(c.repeatable(), req)
		return err
	}
	if req.Labels[labelTemplate] = template; isBase(template) {
		req.Image = baseImage
		err = c.withBase(create)
		return box, err
	}
	err = c.withSnapshot(template, func(snap *api.Snapshot) error {
		if snap == nil {
			req.Image, req.Snapshot = template, ""
			return create()
		}
		req.Snapshot = snap.ID
		if err := create(); err != nil || snap.Labels[labelNeedsStart] == "" {
			return err
		}
		return c.startAnew(box, snap, req.TTLSeconds)
	})
	if api.CodeOf(err) == api.CodeImageNotFound {
		return nil, refuse(http.StatusNotFound, "template %.200q not found: it is no snapshot, and %s", template, c.problem(err).Detail)
	}
	return box, err
}

// checkNotAProject refuses a name that would put a snapshot among a project's, which the node calls PROJECT:NAME.
func (c *call) checkNotAProject(template string) error {
	if c.caller.Project != "" {
		return nil
	}
	name, _, _ := strings.Cut(template, ":")
	list, err := c.Access.Projects() // which fails where there can be none
	if err == nil && slices.ContainsFunc(list.Projects, func(p api.Project) bool { return p.ID == name }) {
		return invalid("the name %s is a project's: only a key that has a project may give it to a template", name)
	}
	return nil
}

// saveTemplate takes a snapshot, which takes the place of one that has its name.
func (c *call) saveTemplate(sandboxID string, req api.SnapshotRequest) (*api.Snapshot, error) {
	const outlivesTheNaming = 3600 // and ends what a crash leaves
	name := req.Name
	if err := c.checkNotAProject(name); err != nil {
		return nil, err
	}
	req.Name, req.TTLSeconds = "", outlivesTheNaming
	unnamed, err := c.svc.CreateSnapshot(c.ctx, sandboxID, req)
	if err != nil {
		return nil, err
	}
	ctx := context.WithoutCancel(c.ctx)
	snap, err := c.svc.UpdateSnapshot(ctx, unnamed.ID, api.SnapshotUpdate{Name: name, Replace: true, TTLSeconds: new(0.0)})
	if err != nil {
		return nil, errors.Join(err, c.svc.DeleteSnapshot(ctx, unnamed.ID))
	}
	return snap, nil
}

// resolve returns the snapshots that a template stands for: with a bare name, those of all its tags.
func (c *call) resolve(template string) ([]api.Snapshot, error) {
	if !strings.Contains(template, ":") {
		if tags, err := c.tagsOf(strings.ToLower(template)); err != nil || len(tags) > 0 {
			return tags, err
		}
	}
	snap, err := c.findSnapshot(template)
	if snap == nil {
		return nil, cmp.Or(err, noTemplate(template))
	}
	return []api.Snapshot{*snap}, nil
}

func (c *call) deleteTemplate() error {
	found, err := c.resolve(c.r.PathValue("template"))
	for _, snap := range found {
		err = errors.Join(err, c.svc.DeleteSnapshot(c.ctx, cmp.Or(snap.Name, snap.ID)))
	}
	return c.acknowledge(err)
}
