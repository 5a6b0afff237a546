package gateway

import (
	"context"
	"io"
	"net"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/control/link"
)

// These calls concern one sandbox, and its node does all the work.

func (g *Gateway) Exec(ctx context.Context, id string, req api.ExecRequest) (*api.ExecResult, error) {
	wire := ctx
	if api.IdempotencyKey(ctx) != "" {
		wire = link.HangingUp(ctx)
	}
	return onSandbox(ctx, g, id, func(m *member) (*api.ExecResult, error) { return m.Exec(wire, id, req) })
}

func (g *Gateway) Get(ctx context.Context, id string) (*api.Sandbox, error) {
	return onSandbox(ctx, g, id, func(m *member) (*api.Sandbox, error) { return m.Get(ctx, id) })
}

func (g *Gateway) SetTTL(ctx context.Context, id string, req api.TTLRequest) (*api.Sandbox, error) {
	return onSandbox(ctx, g, id, func(m *member) (*api.Sandbox, error) { return m.SetTTL(ctx, id, req) })
}

func (g *Gateway) Usage(ctx context.Context, id string) (*api.Usage, error) {
	return onSandbox(ctx, g, id, func(m *member) (*api.Usage, error) { return m.Usage(ctx, id) })
}

func (g *Gateway) Pause(ctx context.Context, id string, req api.PauseRequest) (*api.Sandbox, error) {
	return onSandbox(ctx, g, id, func(m *member) (*api.Sandbox, error) { return m.Pause(ctx, id, req) })
}

func (g *Gateway) Resume(ctx context.Context, id string) (*api.Sandbox, error) {
	return onSandbox(ctx, g, id, func(m *member) (*api.Sandbox, error) { return m.Resume(ctx, id) })
}

func (g *Gateway) SetNetwork(ctx context.Context, id string, req api.Network) (*api.Sandbox, error) {
	return onSandbox(ctx, g, id, func(m *member) (*api.Sandbox, error) { return m.SetNetwork(ctx, id, req) })
}

func (g *Gateway) ExecStream(ctx context.Context, id string, req api.ExecRequest, emit func(api.ExecEvent) error) (*api.ExecResult, error) {
	wire, done := link.Streaming(ctx)
	defer done()
	return onSandbox(ctx, g, id, func(m *member) (*api.ExecResult, error) { return m.ExecStream(wire, id, req, emit) })
}

func (g *Gateway) WriteStdin(ctx context.Context, id, execID string, r io.Reader, keepOpen bool) error {
	return g.onUpload(ctx, id, func(m *member) error { return m.WriteStdin(ctx, id, execID, r, keepOpen) })
}

func (g *Gateway) CancelExec(ctx context.Context, id, execID string) error {
	return errorOf(onSandbox(ctx, g, id, noValue(func(m *member) error { return m.CancelExec(ctx, id, execID) })))
}

func (g *Gateway) CloseShell(ctx context.Context, id, name string) error {
	return errorOf(onSandbox(ctx, g, id, noValue(func(m *member) error { return m.CloseShell(ctx, id, name) })))
}

func (g *Gateway) Collect(ctx context.Context, id, execID string) (*api.ExecResult, error) {
	return onSandbox(ctx, g, id, func(m *member) (*api.ExecResult, error) { return m.Collect(ctx, id, execID) })
}

func (g *Gateway) StartProcess(ctx context.Context, id string, req api.ProcessRequest) (*api.Process, error) {
	return onSandbox(ctx, g, id, func(m *member) (*api.Process, error) { return m.StartProcess(ctx, id, req) })
}

func (g *Gateway) ListProcesses(ctx context.Context, id string) (*api.ProcessList, error) {
	return onSandbox(ctx, g, id, func(m *member) (*api.ProcessList, error) { return m.ListProcesses(ctx, id) })
}

func (g *Gateway) Attach(ctx context.Context, id, execID string, offset int64, emit func(api.ExecEvent) error) (*api.ExecResult, error) {
	return onSandbox(ctx, g, id, func(m *member) (*api.ExecResult, error) { return m.Attach(ctx, id, execID, offset, emit) })
}

func (g *Gateway) Signal(ctx context.Context, id, execID string, req api.SignalRequest) error {
	return errorOf(onSandbox(ctx, g, id, noValue(func(m *member) error { return m.Signal(ctx, id, execID, req) })))
}

func (g *Gateway) Resize(ctx context.Context, id, execID string, size api.TerminalSize) error {
	return errorOf(onSandbox(ctx, g, id, noValue(func(m *member) error { return m.Resize(ctx, id, execID, size) })))
}

func (g *Gateway) WriteFile(ctx context.Context, id, path string, r io.Reader, opts api.FileOptions) error {
	return g.onUpload(ctx, id, func(m *member) error { return m.WriteFile(ctx, id, path, r, opts) })
}

func (g *Gateway) ReadFile(ctx context.Context, id, path string) (io.ReadCloser, error) {
	return onSandbox(ctx, g, id, func(m *member) (io.ReadCloser, error) { return m.ReadFile(ctx, id, path) })
}

func (g *Gateway) WriteArchive(ctx context.Context, id, path string, r io.Reader) error {
	return g.onUpload(ctx, id, func(m *member) error { return m.WriteArchive(ctx, id, path, r) })
}

func (g *Gateway) ReadArchive(ctx context.Context, id, path string) (io.ReadCloser, error) {
	return onSandbox(ctx, g, id, func(m *member) (io.ReadCloser, error) { return m.ReadArchive(ctx, id, path) })
}

func (g *Gateway) Stat(ctx context.Context, id string, req api.PathRequest) (*api.FileInfo, error) {
	return onSandbox(ctx, g, id, func(m *member) (*api.FileInfo, error) { return m.Stat(ctx, id, req) })
}

func (g *Gateway) ListDir(ctx context.Context, id string, req api.DirRequest) (*api.DirListing, error) {
	return onSandbox(ctx, g, id, func(m *member) (*api.DirListing, error) { return m.ListDir(ctx, id, req) })
}

func (g *Gateway) MakeDir(ctx context.Context, id string, req api.PathRequest) (*api.FileInfo, error) {
	return onSandbox(ctx, g, id, func(m *member) (*api.FileInfo, error) { return m.MakeDir(ctx, id, req) })
}

func (g *Gateway) Move(ctx context.Context, id string, req api.MoveRequest) (*api.FileInfo, error) {
	return onSandbox(ctx, g, id, func(m *member) (*api.FileInfo, error) { return m.Move(ctx, id, req) })
}

func (g *Gateway) Remove(ctx context.Context, id string, req api.PathRequest) error {
	return errorOf(onSandbox(ctx, g, id, noValue(func(m *member) error { return m.Remove(ctx, id, req) })))
}

func (g *Gateway) WatchDir(ctx context.Context, id string, req api.WatchRequest, emit func(api.FileEvent) error) error {
	return errorOf(onSandbox(ctx, g, id, noValue(func(m *member) error { return m.WatchDir(ctx, id, req, emit) })))
}

func (g *Gateway) DialPort(ctx context.Context, id string, port int) (net.Conn, error) {
	return onSandbox(ctx, g, id, func(m *member) (net.Conn, error) { return m.DialPort(ctx, id, port) })
}
