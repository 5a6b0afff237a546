package access

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/pattern"
	"github.com/sandlot-rl/sandlot/internal/service"
)

// tenant is a Service as one project sees it. Its sandboxes and snapshots are those with its label. Its jobs, snapshots and
// images have its prefix before their names, which it never sees.
//
// It does not embed the Service, so that a new method cannot slip through.
type tenant struct {
	all      service.Service
	id, name string
	claims   claims
}

// Enter returns the service that a caller sees, and the context to call it with, which ends with the key or at leave.
func (d *Directory) Enter(ctx context.Context, all service.Service, c *Caller) (_ context.Context, _ service.Service, leave func()) {
	ctx, svc := d.confine(ctx, all, c)
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(c.Revoked, func() { cancel(api.Errorf(api.CodeUnauthorized, "the API key has been revoked")) })
	return ctx, svc, func() {
		stop()
		cancel(nil)
	}
}

func (d *Directory) confine(ctx context.Context, all service.Service, c *Caller) (context.Context, service.Service) {
	if c.Project == "" {
		return ctx, all
	}
	d.mu.RLock()
	defer d.mu.RUnlock()
	t, project := &tenant{all, c.ProjectID, c.Project, claims{d.store, c.ProjectID}}, d.stored.Projects[c.Project]
	if key := api.IdempotencyKey(ctx); key != "" {
		ctx = api.WithIdempotencyKey(ctx, hashOf(t.qualify(key)))
	}
	if owners := api.Owner(ctx); owners != "" {
		ctx = api.WithOwner(ctx, t.qualifyOwners(owners))
	}
	if !project.RegistryCredentials {
		ctx = service.WithAnonymousPulls(ctx)
	}
	return service.WithQuota(ctx, project.Quota), t
}

// CheckEmpty fails if a project has anything that does not expire by itself.
func (d *Directory) CheckEmpty(ctx context.Context, all service.Service, project string) error {
	t := &tenant{all: all, id: d.ProjectID(project), name: project}
	sandboxes, errSandboxes := t.List(ctx, api.ListRequest{Limit: 1})
	snapshots, errSnapshots := t.ListSnapshots(ctx, api.SnapshotListRequest{Limit: 1})
	images, errImages := all.ListImages(ctx)
	if err := errors.Join(errSandboxes, errSnapshots, errImages); err != nil {
		return err
	}
	if len(sandboxes.Sandboxes)+len(snapshots.Snapshots) > 0 || slices.ContainsFunc(images.Images, t.ownsImage) {
		return invalid("project %q still has sandboxes, snapshots or images: remove those first", project)
	}
	return nil
}

func (t *tenant) qualify(name string) string {
	if name == "" {
		return ""
	}
	return t.id + ":" + name
}

// qualifyOwners works because an owner starts with its job's name.
func (t *tenant) qualifyOwners(list string) string {
	owners := strings.Split(list, ",")
	for i, owner := range owners {
		owners[i] = t.qualify(strings.TrimSpace(owner))
	}
	return strings.Join(owners, ",")
}

func (t *tenant) strip(names ...*string) {
	for _, name := range names {
		*name = strings.TrimPrefix(*name, t.id+":")
	}
}

func (t *tenant) labelled(labels map[string]string) map[string]string {
	own := map[string]string{}
	maps.Copy(own, labels)
	own[api.ProjectLabel] = t.id
	return own
}

// owns also knows a sandbox that is gone, by its trajectory.
func (t *tenant) owns(ctx context.Context, id string) error {
	var labels map[string]string
	if sandbox, err := t.all.Get(ctx, id); err == nil {
		labels = sandbox.Labels
	} else if code := api.CodeOf(err); code != api.CodeSandboxNotFound && code != api.CodeSandboxLost {
		return err
	} else if page, failure := t.all.Events(ctx, id, api.EventsRequest{Limit: 1}); failure == nil && len(page.Events) > 0 && page.Events[0].Create != nil {
		labels = page.Events[0].Create.Labels
	} else if isOfPlatform(failure) { // such as a lost node, which is the answer for any ID of that node's
		return failure
	} else if code == api.CodeSandboxLost {
		return err
	}
	if labels[api.ProjectLabel] != t.id {
		return api.Errorf(api.CodeSandboxNotFound, "there is no sandbox %.64q: it was destroyed, has expired or never existed", id)
	}
	return nil
}

func isOfPlatform(err error) bool {
	return err != nil && service.AsError(err).Blame == api.BlamePlatform
}

var snapshotID = pattern.Lazy(`^snap-[a-z0-9]{22}$`)

// qualifySnapshots leaves the ID of one of the project's snapshots as it is, and takes anything else for a name of the project's.
func (t *tenant) qualifySnapshots(ctx context.Context, refs ...*string) error {
	for _, ref := range refs {
		if snapshotID().MatchString(*ref) {
			snap, err := t.all.GetSnapshot(ctx, *ref)
			if isOfPlatform(err) {
				return err
			} else if err == nil && snap.ID == *ref && snap.Labels[api.ProjectLabel] == t.id {
				continue
			}
		}
		*ref = t.qualify(*ref)
	}
	return nil
}

func (t *tenant) createRequest(ctx context.Context, req api.CreateRequest) (_ api.CreateRequest, err error) {
	if slices.ContainsFunc(req.Volumes, isOfHost) {
		return req, api.Errorf(api.CodeVolumeDenied, "a project's key cannot mount volumes of the host, whose files all projects share")
	}
	req.Job, req.Labels = t.qualify(req.Job), t.labelled(req.Labels)
	if err := t.qualifySnapshots(ctx, &req.Snapshot); err != nil {
		return req, err
	}
	if err := t.qualifyImages(ctx, partNames(&req)); err != nil {
		return req, err
	}
	req.Image, err = t.imageName(ctx, req.Image)
	return req, err
}

// unusedName is the same for each repeat of a call.
func unusedName(ctx context.Context) string {
	return "job-" + hashOf(cmp.Or(api.IdempotencyKey(ctx), rand.Text()))[:12]
}
