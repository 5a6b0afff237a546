package access

import (
	"cmp"
	"context"
	"io"
	"slices"
	"strings"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/service"
)

// The calls that make things, list them, or go by name.

func (t *tenant) Create(ctx context.Context, req api.CreateRequest) (_ *api.Sandbox, err error) {
	if req, err = t.createRequest(ctx, req); err != nil {
		return nil, err
	}
	return show[api.Sandbox](t)(t.all.Create(ctx, req))
}

func (t *tenant) CreateBatch(ctx context.Context, req api.BatchRequest) (_ *api.Batch, err error) {
	if req.Sandbox, err = t.createRequest(ctx, req.Sandbox); err != nil {
		return nil, err
	}
	return show[api.Batch](t)(t.all.CreateBatch(ctx, req))
}

func (t *tenant) RunOnce(ctx context.Context, req api.RunRequest) (_ *api.RunResult, err error) {
	if req.Sandbox, err = t.createRequest(ctx, req.Sandbox); err != nil {
		return nil, err
	}
	return t.all.RunOnce(ctx, req)
}

func (t *tenant) RunBatch(ctx context.Context, req api.RunBatchRequest) (_ *api.RunBatchResult, err error) {
	req.Runs = slices.Clone(req.Runs)
	for i, run := range req.Runs {
		if req.Runs[i].Sandbox, err = t.createRequest(ctx, run.Sandbox); err != nil {
			return nil, err
		}
	}
	return show[api.RunBatchResult](t)(t.all.RunBatch(ctx, req))
}

func (t *tenant) List(ctx context.Context, req api.ListRequest) (*api.SandboxList, error) {
	req.Job, req.Labels = t.qualify(req.Job), t.labelled(req.Labels)
	return show[api.SandboxList](t)(t.all.List(ctx, req))
}

func (t *tenant) DestroyMatching(ctx context.Context, which api.Selector) (*api.Deletion, error) {
	if label, given := which.Labels[api.ProjectLabel]; given && label != t.id && label != t.name {
		return new(api.Deletion), nil
	}
	if which.Job != "" || len(which.Labels) > 0 { // an empty one stays so, and is refused
		which = api.Selector{Job: t.qualify(which.Job), Labels: t.labelled(which.Labels)}
	}
	return t.all.DestroyMatching(ctx, which)
}

func (t *tenant) Findings(ctx context.Context, req api.FindingsRequest) (*api.FindingList, error) {
	req.Job, req.Project = t.qualify(req.Job), t.id
	return show[api.FindingList](t)(t.all.Findings(ctx, req))
}

func (t *tenant) GetSnapshot(ctx context.Context, ref string) (*api.Snapshot, error) {
	if err := t.qualifySnapshots(ctx, &ref); err != nil {
		return nil, err
	}
	return show[api.Snapshot](t)(t.all.GetSnapshot(ctx, ref))
}

func (t *tenant) ListSnapshots(ctx context.Context, req api.SnapshotListRequest) (*api.SnapshotList, error) {
	req.Job, req.Labels = t.qualify(req.Job), t.labelled(req.Labels)
	return show[api.SnapshotList](t)(t.all.ListSnapshots(ctx, req))
}

func (t *tenant) UpdateSnapshot(ctx context.Context, ref string, req api.SnapshotUpdate) (*api.Snapshot, error) {
	req.Name = t.qualify(req.Name)
	if err := t.qualifySnapshots(ctx, &ref); err != nil {
		return nil, err
	}
	return show[api.Snapshot](t)(t.all.UpdateSnapshot(ctx, ref, req))
}

func (t *tenant) DeleteSnapshot(ctx context.Context, ref string) error {
	if err := t.qualifySnapshots(ctx, &ref); api.CodeOf(err) == api.CodeSnapshotNotFound {
		return nil
	} else if err != nil {
		return err
	}
	return t.all.DeleteSnapshot(ctx, ref)
}

func (t *tenant) DiffSnapshot(ctx context.Context, ref string, req api.DiffRequest) (*api.Diff, error) {
	if err := t.qualifySnapshots(ctx, &ref, &req.From); err != nil {
		return nil, err
	}
	return t.all.DiffSnapshot(ctx, ref, req)
}

func (t *tenant) TagSnapshot(ctx context.Context, ref string, req api.TagRequest) (*api.Image, error) {
	req.Image = t.ownImage(req.Image)
	if err := t.qualifySnapshots(ctx, &ref); err != nil {
		return nil, err
	}
	return t.claim(t.all.TagSnapshot(ctx, ref, req))
}

func (t *tenant) ForkSnapshot(ctx context.Context, ref string, req api.ForkRequest) (*api.Batch, error) {
	req.Job, req.Labels = t.qualify(req.Job), t.labelled(req.Labels)
	if err := t.qualifySnapshots(ctx, &ref); err != nil {
		return nil, err
	}
	return show[api.Batch](t)(t.all.ForkSnapshot(ctx, ref, req))
}

func (t *tenant) OpenJob(ctx context.Context, req api.JobRequest) (*api.Job, error) {
	req.Name = t.qualify(cmp.Or(req.Name, unusedName(ctx)))
	if err := t.qualifyImages(ctx, copied(&req.Images, &req.Datasets)); err != nil {
		return nil, err
	}
	return show[api.Job](t)(t.all.OpenJob(ctx, req))
}

func (t *tenant) RenewJob(ctx context.Context, name string) (*api.Job, error) {
	return show[api.Job](t)(t.all.RenewJob(ctx, t.qualify(name)))
}

func (t *tenant) GetJob(ctx context.Context, name string) (*api.Job, error) {
	return show[api.Job](t)(t.all.GetJob(ctx, t.qualify(name)))
}

func (t *tenant) ListJobs(ctx context.Context) (*api.JobList, error) {
	list, err := t.all.ListJobs(ctx)
	if err == nil {
		list.Jobs = slices.DeleteFunc(list.Jobs, func(job api.Job) bool { return !strings.HasPrefix(job.Name, t.id+":") })
	}
	return show[api.JobList](t)(list, err)
}

func (t *tenant) DeleteJob(ctx context.Context, name string) (*api.Deletion, error) {
	return t.all.DeleteJob(ctx, t.qualify(name))
}

func (t *tenant) PauseJob(ctx context.Context, name string, req api.PauseRequest) (*api.JobChange, error) {
	return show[api.JobChange](t)(t.all.PauseJob(ctx, t.qualify(name), req))
}

func (t *tenant) ResumeJob(ctx context.Context, name string) (*api.JobChange, error) {
	return show[api.JobChange](t)(t.all.ResumeJob(ctx, t.qualify(name)))
}

func (t *tenant) ListPending(ctx context.Context, name string) (*api.PendingList, error) {
	return t.all.ListPending(ctx, t.qualify(name))
}

func (t *tenant) PullImage(ctx context.Context, req api.PullRequest, progress func(api.PullProgress)) (*api.Image, error) {
	if _, err := t.imageName(ctx, req.Image); err != nil {
		return nil, err
	}
	return t.all.PullImage(ctx, req, progress)
}

func (t *tenant) ImportImage(ctx context.Context, name string, r io.Reader) (*api.Image, error) {
	return t.claim(t.all.ImportImage(ctx, t.ownImage(name), r))
}

func (t *tenant) ListImages(ctx context.Context) (*api.ImageList, error) {
	list, err := t.all.ListImages(ctx)
	if err == nil {
		list.Images = slices.DeleteFunc(list.Images, func(image api.Image) bool {
			return isPrivate(image.Name) && !t.ownsImage(image) || image.Restricted && service.PullsAnonymously(ctx)
		})
	}
	return show[api.ImageList](t)(list, err)
}

func (t *tenant) RemoveImage(ctx context.Context, name string) error {
	own := t.ownImage(name)
	err := t.all.RemoveImage(ctx, own)
	if err != nil && api.CodeOf(err) != api.CodeImageNotFound {
		return err
	}
	if claimed, errDrop := t.claims.drop(own); claimed || errDrop != nil {
		return errDrop
	}
	return err
}

var errAdminOnly = api.Errorf(api.CodeForbidden, "a project's key cannot do this")

func (*tenant) PushImage(context.Context, api.PushRequest, func(api.PullProgress)) (*api.Pushed, error) {
	return nil, errAdminOnly
}

func (*tenant) ConvertImage(context.Context, api.ConvertRequest, func(api.PullProgress)) (*api.Converted, error) {
	return nil, errAdminOnly
}

func (*tenant) ReadBlob(context.Context, api.BlobRequest) (io.ReadCloser, error) {
	return nil, errAdminOnly
}

func (*tenant) ListNodes(context.Context) (*api.NodeList, error) { return nil, errAdminOnly }

func (*tenant) Metrics(context.Context, api.MetricsRequest) (io.ReadCloser, error) {
	return nil, errAdminOnly
}

func (t *tenant) Health(ctx context.Context) (*api.Health, error) {
	return t.all.Health(service.WithQuota(ctx, api.Quota{}))
}

// Info leaves out the counts, which are mostly of others.
func (t *tenant) Info(ctx context.Context) (*api.NodeInfo, error) {
	info, err := t.all.Info(ctx)
	if err == nil {
		info.Sandboxes, info.Snapshots, info.Queued, info.Reclaiming = 0, 0, 0, 0
	}
	return info, err
}
