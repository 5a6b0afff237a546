package mcp

import (
	"cmp"
	"context"
	"path"
	"slices"
	"strings"

	"github.com/sandlot-rl/sandlot/api"
)

type sandboxInfo struct {
	SandboxID  string    `json:"sandbox_id"`
	State      api.State `json:"state" jsonschema:"running, paused, hibernated, or lost by the platform."`
	Image      string    `json:"image"`
	CPUs       float64   `json:"cpus"`
	MemoryMB   int64     `json:"memory_mb"`
	DiskMB     int64     `json:"disk_mb"`
	ForkedFrom string    `json:"forked_from,omitempty" jsonschema:"The sandbox that it is a copy of."`
}

func infoOf(boxes ...api.Sandbox) []sandboxInfo {
	infos := make([]sandboxInfo, len(boxes))
	for i, b := range boxes {
		infos[i] = sandboxInfo{b.ID, b.State, b.Image, b.CPUs, b.MemoryMB, b.DiskMB, b.ForkedFrom}
	}
	return infos
}

type createInput struct {
	Image      string `json:"image,omitempty"`
	SnapshotID string `json:"snapshot_id,omitempty" jsonschema:"A snapshot from sandbox_snapshot to start from. Leave it out for a fresh sandbox."`
}

func (s *session) create(ctx context.Context, in createInput) (info sandboxInfo, err error) {
	req := s.opts.Sandbox
	req.Job, req.TTLSeconds = s.job, s.ttl().Seconds()
	switch {
	case in.Image != "" && in.SnapshotID != "":
		return info, invalid("give image or snapshot_id, not both")
	case in.Image != "":
		if !s.opts.allowsImage(in.Image) {
			return info, api.Errorf(api.CodeImageNotAllowed, "leave out the image, or choose one that matches: %s", strings.Join(s.opts.Images, ", "))
		}
		req.Image, req.Snapshot = in.Image, ""
	case in.SnapshotID != "":
		if err := s.checkSnapshot(ctx, in.SnapshotID); err != nil {
			return info, err
		}
		req.Image, req.Snapshot, req.FilesOnly = "", in.SnapshotID, false
	}
	done, err := s.makeRoom(ctx, 1)
	if err != nil {
		return info, err
	}
	defer done()
	box, err := s.svc.Create(ctx, req)
	if err != nil {
		return info, err
	}
	return infoOf(*box)[0], nil
}

func (o *Options) allowsImage(name string) bool {
	return name == o.Sandbox.Image || slices.ContainsFunc(o.Images, func(pattern string) bool {
		matches, _ := path.Match(pattern, name) // a bad pattern matches nothing
		return matches || pattern == "*"
	})
}

// makeRoom lets the caller add count sandboxes to the job, until it calls done.
func (s *session) makeRoom(ctx context.Context, count int) (done func(), err error) {
	if err := s.making.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	boxes, err := s.sandboxes(ctx)
	if err == nil && count > s.opts.MaxSandboxes-len(boxes) {
		err = api.Errorf(api.CodeQuotaExceeded, "this session has %d of its %d sandboxes, and no room for %d more", len(boxes), s.opts.MaxSandboxes, count)
	} else if err == nil {
		err = s.openJob(ctx)
	}
	if err != nil {
		s.making.Release(1)
		return nil, err
	}
	return func() { s.making.Release(1) }, nil
}

type forkInput struct {
	SandboxID string `json:"sandbox_id"`
	Count     int    `json:"count,omitempty" jsonschema:"How many copies. Default: 1."`
	Memory    bool   `json:"memory,omitempty" jsonschema:"Copy the running processes too, the shell included. Slower, and not every server can."`
}

type forkOutput struct {
	Sandboxes []sandboxInfo `json:"sandboxes"`
}

func (s *session) fork(ctx context.Context, in forkInput) (out forkOutput, err error) {
	if err := s.checkSandbox(ctx, in.SandboxID); err != nil {
		return out, err
	}
	count := cmp.Or(in.Count, 1)
	done, err := s.makeRoom(ctx, count)
	if err != nil {
		return out, err
	}
	defer done()
	batch, err := s.svc.Fork(ctx, in.SandboxID, api.ForkRequest{Count: count, Memory: in.Memory})
	if err != nil {
		return out, err
	}
	return forkOutput{infoOf(batch.Sandboxes...)}, nil
}

type snapshotInput struct {
	SandboxID string `json:"sandbox_id"`
	Memory    bool   `json:"memory,omitempty" jsonschema:"Save the running processes too, the shell included. Slower, and not every server can."`
}

type snapshotInfo struct {
	SnapshotID string `json:"snapshot_id"`
	SandboxID  string `json:"sandbox_id" jsonschema:"The sandbox that was saved."`
	Memory     bool   `json:"memory" jsonschema:"It has the processes too."`
}

func (s *session) snapshot(ctx context.Context, in snapshotInput) (info snapshotInfo, err error) {
	if err := s.checkSandbox(ctx, in.SandboxID); err != nil {
		return info, err
	}
	if err := s.making.Acquire(ctx, 1); err != nil {
		return info, err
	}
	defer s.making.Release(1)
	if have, err := s.snapshots(ctx); err != nil {
		return info, err
	} else if len(have) >= s.opts.MaxSnapshots {
		return info, api.Errorf(api.CodeQuotaExceeded, "this session has all of its %d snapshots", s.opts.MaxSnapshots)
	}
	// With no name, it ends with the job.
	saved, err := s.svc.CreateSnapshot(ctx, in.SandboxID, api.SnapshotRequest{Memory: in.Memory})
	if err != nil {
		return info, err
	}
	return snapshotInfo{saved.ID, saved.SandboxID, saved.Memory}, nil
}

type destroyInput struct {
	SandboxID  string `json:"sandbox_id,omitempty" jsonschema:"Give this or snapshot_id."`
	SnapshotID string `json:"snapshot_id,omitempty"`
}

type destroyOutput struct {
	Destroyed string `json:"destroyed" jsonschema:"The ID of what is gone."`
}

func (s *session) destroy(ctx context.Context, in destroyInput) (out destroyOutput, err error) {
	if (in.SandboxID == "") == (in.SnapshotID == "") {
		return out, invalid("give one of sandbox_id and snapshot_id")
	}
	id, check, remove := in.SandboxID, s.checkSandbox, s.svc.Destroy
	if id == "" {
		id, check, remove = in.SnapshotID, s.checkSnapshot, s.svc.DeleteSnapshot
	}
	if err := check(ctx, id); err != nil {
		return out, err
	}
	return destroyOutput{id}, remove(ctx, id)
}

type listOutput struct {
	Sandboxes []sandboxInfo  `json:"sandboxes"`
	Snapshots []snapshotInfo `json:"snapshots"`
}

func (s *session) list(ctx context.Context, _ struct{}) (out listOutput, err error) {
	boxes, err := s.sandboxes(ctx)
	if err != nil {
		return out, err
	}
	snapshots, err := s.snapshots(ctx)
	out = listOutput{infoOf(boxes...), make([]snapshotInfo, len(snapshots))}
	for i, saved := range snapshots {
		out.Snapshots[i] = snapshotInfo{saved.ID, saved.SandboxID, saved.Memory}
	}
	return out, err
}
