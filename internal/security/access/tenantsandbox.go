package access

import (
	"context"
	"io"
	"net"

	"github.com/sandlot-rl/sandlot/api"
)

// The calls about one sandbox, which must be the project's.

func (t *tenant) Get(ctx context.Context, id string) (*api.Sandbox, error) {
	if err := t.owns(ctx, id); err != nil {
		return nil, err
	}
	return show[api.Sandbox](t)(t.all.Get(ctx, id))
}

func (t *tenant) SetTTL(ctx context.Context, id string, req api.TTLRequest) (*api.Sandbox, error) {
	if err := t.owns(ctx, id); err != nil {
		return nil, err
	}
	return show[api.Sandbox](t)(t.all.SetTTL(ctx, id, req))
}

func (t *tenant) ScheduleSnapshots(ctx context.Context, id string, req api.SnapshotSchedule) (*api.Sandbox, error) {
	if err := t.owns(ctx, id); err != nil {
		return nil, err
	}
	return show[api.Sandbox](t)(t.all.ScheduleSnapshots(ctx, id, req))
}

func (t *tenant) Pause(ctx context.Context, id string, req api.PauseRequest) (*api.Sandbox, error) {
	if err := t.owns(ctx, id); err != nil {
		return nil, err
	}
	return show[api.Sandbox](t)(t.all.Pause(ctx, id, req))
}

func (t *tenant) Resume(ctx context.Context, id string) (*api.Sandbox, error) {
	if err := t.owns(ctx, id); err != nil {
		return nil, err
	}
	return show[api.Sandbox](t)(t.all.Resume(ctx, id))
}

func (t *tenant) SetNetwork(ctx context.Context, id string, req api.Network) (*api.Sandbox, error) {
	if err := t.owns(ctx, id); err != nil {
		return nil, err
	}
	return show[api.Sandbox](t)(t.all.SetNetwork(ctx, id, req))
}

func (t *tenant) Reset(ctx context.Context, id string, req api.ResetRequest) (*api.Sandbox, error) {
	if err := t.owns(ctx, id); err != nil {
		return nil, err
	}
	if err := t.qualifySnapshots(ctx, &req.Snapshot); err != nil {
		return nil, err
	}
	return show[api.Sandbox](t)(t.all.Reset(ctx, id, req))
}

func (t *tenant) Fork(ctx context.Context, id string, req api.ForkRequest) (*api.Batch, error) {
	if err := t.owns(ctx, id); err != nil {
		return nil, err
	}
	req.Job, req.Labels = t.qualify(req.Job), t.labelled(req.Labels)
	return show[api.Batch](t)(t.all.Fork(ctx, id, req))
}

func (t *tenant) CreateSnapshot(ctx context.Context, id string, req api.SnapshotRequest) (*api.Snapshot, error) {
	if err := t.owns(ctx, id); err != nil {
		return nil, err
	}
	req.Name, req.Labels = t.qualify(req.Name), t.labelled(req.Labels)
	return show[api.Snapshot](t)(t.all.CreateSnapshot(ctx, id, req))
}

func (t *tenant) Diff(ctx context.Context, id string, req api.DiffRequest) (*api.Diff, error) {
	if err := t.owns(ctx, id); err != nil {
		return nil, err
	}
	if err := t.qualifySnapshots(ctx, &req.From); err != nil {
		return nil, err
	}
	return t.all.Diff(ctx, id, req)
}

func (t *tenant) Events(ctx context.Context, id string, req api.EventsRequest) (*api.EventList, error) {
	if err := t.owns(ctx, id); err != nil {
		return nil, err
	}
	return show[api.EventList](t)(t.all.Events(ctx, id, req))
}

func (t *tenant) Usage(ctx context.Context, id string) (*api.Usage, error) {
	if err := t.owns(ctx, id); err != nil {
		return nil, err
	}
	return t.all.Usage(ctx, id)
}

func (t *tenant) Exec(ctx context.Context, id string, req api.ExecRequest) (*api.ExecResult, error) {
	if err := t.owns(ctx, id); err != nil {
		return nil, err
	}
	return t.all.Exec(ctx, id, req)
}

func (t *tenant) ExecStream(ctx context.Context, id string, req api.ExecRequest, emit func(api.ExecEvent) error) (*api.ExecResult, error) {
	if err := t.owns(ctx, id); err != nil {
		return nil, err
	}
	return t.all.ExecStream(ctx, id, req, emit)
}

func (t *tenant) WriteStdin(ctx context.Context, id, execID string, r io.Reader, keepOpen bool) error {
	if err := t.owns(ctx, id); err != nil {
		return err
	}
	return t.all.WriteStdin(ctx, id, execID, r, keepOpen)
}

func (t *tenant) CancelExec(ctx context.Context, id, execID string) error {
	if err := t.owns(ctx, id); err != nil {
		return err
	}
	return t.all.CancelExec(ctx, id, execID)
}

func (t *tenant) CloseShell(ctx context.Context, id, name string) error {
	if err := t.owns(ctx, id); err != nil {
		return err
	}
	return t.all.CloseShell(ctx, id, name)
}

func (t *tenant) StartProcess(ctx context.Context, id string, req api.ProcessRequest) (*api.Process, error) {
	if err := t.owns(ctx, id); err != nil {
		return nil, err
	}
	return t.all.StartProcess(ctx, id, req)
}

func (t *tenant) ListProcesses(ctx context.Context, id string) (*api.ProcessList, error) {
	if err := t.owns(ctx, id); err != nil {
		return nil, err
	}
	return t.all.ListProcesses(ctx, id)
}

func (t *tenant) Attach(ctx context.Context, id, execID string, offset int64, emit func(api.ExecEvent) error) (*api.ExecResult, error) {
	if err := t.owns(ctx, id); err != nil {
		return nil, err
	}
	return t.all.Attach(ctx, id, execID, offset, emit)
}

func (t *tenant) Signal(ctx context.Context, id, execID string, req api.SignalRequest) error {
	if err := t.owns(ctx, id); err != nil {
		return err
	}
	return t.all.Signal(ctx, id, execID, req)
}

func (t *tenant) Resize(ctx context.Context, id, execID string, size api.TerminalSize) error {
	if err := t.owns(ctx, id); err != nil {
		return err
	}
	return t.all.Resize(ctx, id, execID, size)
}

func (t *tenant) Collect(ctx context.Context, id, execID string) (*api.ExecResult, error) {
	if err := t.owns(ctx, id); err != nil {
		return nil, err
	}
	return t.all.Collect(ctx, id, execID)
}

func (t *tenant) WriteFile(ctx context.Context, id, path string, r io.Reader, opts api.FileOptions) error {
	if err := t.owns(ctx, id); err != nil {
		return err
	}
	return t.all.WriteFile(ctx, id, path, r, opts)
}

func (t *tenant) ReadFile(ctx context.Context, id, path string) (io.ReadCloser, error) {
	if err := t.owns(ctx, id); err != nil {
		return nil, err
	}
	return t.all.ReadFile(ctx, id, path)
}

func (t *tenant) WriteArchive(ctx context.Context, id, path string, r io.Reader) error {
	if err := t.owns(ctx, id); err != nil {
		return err
	}
	return t.all.WriteArchive(ctx, id, path, r)
}

func (t *tenant) ReadArchive(ctx context.Context, id, path string) (io.ReadCloser, error) {
	if err := t.owns(ctx, id); err != nil {
		return nil, err
	}
	return t.all.ReadArchive(ctx, id, path)
}

func (t *tenant) Stat(ctx context.Context, id string, req api.PathRequest) (*api.FileInfo, error) {
	if err := t.owns(ctx, id); err != nil {
		return nil, err
	}
	return t.all.Stat(ctx, id, req)
}

func (t *tenant) ListDir(ctx context.Context, id string, req api.DirRequest) (*api.DirListing, error) {
	if err := t.owns(ctx, id); err != nil {
		return nil, err
	}
	return t.all.ListDir(ctx, id, req)
}

func (t *tenant) MakeDir(ctx context.Context, id string, req api.PathRequest) (*api.FileInfo, error) {
	if err := t.owns(ctx, id); err != nil {
		return nil, err
	}
	return t.all.MakeDir(ctx, id, req)
}

func (t *tenant) Move(ctx context.Context, id string, req api.MoveRequest) (*api.FileInfo, error) {
	if err := t.owns(ctx, id); err != nil {
		return nil, err
	}
	return t.all.Move(ctx, id, req)
}

func (t *tenant) Remove(ctx context.Context, id string, req api.PathRequest) error {
	if err := t.owns(ctx, id); err != nil {
		return err
	}
	return t.all.Remove(ctx, id, req)
}

func (t *tenant) WatchDir(ctx context.Context, id string, req api.WatchRequest, emit func(api.FileEvent) error) error {
	if err := t.owns(ctx, id); err != nil {
		return err
	}
	return t.all.WatchDir(ctx, id, req, emit)
}

func (t *tenant) DialPort(ctx context.Context, id string, port int) (net.Conn, error) {
	if err := t.owns(ctx, id); err != nil {
		return nil, err
	}
	return t.all.DialPort(ctx, id, port)
}

func (t *tenant) Destroy(ctx context.Context, id string) error {
	if err := t.owns(ctx, id); api.CodeOf(err) == api.CodeSandboxNotFound {
		return nil
	} else if err != nil {
		return err
	}
	return t.all.Destroy(ctx, id)
}
