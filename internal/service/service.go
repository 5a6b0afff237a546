// Package service is the contract between the front ends and whatever serves them.
package service

import (
	"context"
	"errors"
	"io"
	"net"

	"github.com/sandlot-rl/sandlot/api"
)

// Service is implemented by the node, the gateway and the Go client. Package servicetest checks each.
//
// Implementations validate their input. Stdin and output are exact bytes here, whatever a
// request's Encoding says. AsError types any error that they return.
//
// Each method behind a POST honours api.WithIdempotencyKey. With a key, the end of ctx only ends the
// wait for a node's Exec, RunOnce, RunBatch, MakeDir, Move and Remove: the work goes on, for a repeat to collect.
// Each method that changes or enters a sandbox, snapshot or job honours api.WithOwner.
type Service interface {
	Sandboxes
	Snapshots
	Pauses
	Security
	Commands
	Files
	Ports
	Images
	Layers
	Processes
	Scans
	Jobs
	Runs
	Builds
	Tasks
	Moves
	Observation

	Info(ctx context.Context) (*api.NodeInfo, error)
	ListNodes(ctx context.Context) (*api.NodeList, error)
	// Health creates a sandbox, runs a command in it and destroys it. A failure has api.CodeUnhealthy.
	Health(ctx context.Context) (*api.Health, error)
	// Metrics returns Prometheus text.
	Metrics(ctx context.Context, req api.MetricsRequest) (io.ReadCloser, error)
}

// Sandboxes is the lifecycle.
type Sandboxes interface {
	Create(ctx context.Context, req api.CreateRequest) (*api.Sandbox, error)
	Get(ctx context.Context, id string) (*api.Sandbox, error)
	List(ctx context.Context, req api.ListRequest) (*api.SandboxList, error)
	SetTTL(ctx context.Context, id string, req api.TTLRequest) (*api.Sandbox, error)
	// Destroy returns once everything of the sandbox is gone. An unknown ID is no error.
	Destroy(ctx context.Context, id string) error
	CreateBatch(ctx context.Context, req api.BatchRequest) (*api.Batch, error)
	// DestroyMatching returns once the sandboxes are no longer found, and reclaims them in the background.
	DestroyMatching(ctx context.Context, which api.Selector) (*api.Deletion, error)
	Usage(ctx context.Context, id string) (*api.Usage, error)
	// Events returns a page of a sandbox's trajectory, also for a time after it is gone.
	Events(ctx context.Context, id string, req api.EventsRequest) (*api.EventList, error)
}

// Snapshots saves sandboxes, and branches from what was saved. A ref is a snapshot's ID or name.
type Snapshots interface {
	// CreateSnapshot returns once the snapshot would survive a power cut. A failure leaves nothing.
	CreateSnapshot(ctx context.Context, id string, req api.SnapshotRequest) (*api.Snapshot, error)
	GetSnapshot(ctx context.Context, ref string) (*api.Snapshot, error)
	ListSnapshots(ctx context.Context, req api.SnapshotListRequest) (*api.SnapshotList, error)
	UpdateSnapshot(ctx context.Context, ref string, req api.SnapshotUpdate) (*api.Snapshot, error)
	// DeleteSnapshot harms no sandbox that was made from it. An unknown ref is no error.
	DeleteSnapshot(ctx context.Context, ref string) error
	ScheduleSnapshots(ctx context.Context, id string, req api.SnapshotSchedule) (*api.Sandbox, error)
	Diff(ctx context.Context, id string, req api.DiffRequest) (*api.Diff, error)
	DiffSnapshot(ctx context.Context, ref string, req api.DiffRequest) (*api.Diff, error)
	TagSnapshot(ctx context.Context, ref string, req api.TagRequest) (*api.Image, error)
	Fork(ctx context.Context, id string, req api.ForkRequest) (*api.Batch, error)
	ForkSnapshot(ctx context.Context, ref string, req api.ForkRequest) (*api.Batch, error)
	// Reset fails the calls under way in the sandbox with api.CodeSandboxReset. If it fails, nothing has changed.
	Reset(ctx context.Context, id string, req api.ResetRequest) (*api.Sandbox, error)
}

// Pauses stops and continues sandboxes. Asking for the state that one is in is no error.
type Pauses interface {
	Pause(ctx context.Context, id string, req api.PauseRequest) (*api.Sandbox, error)
	Resume(ctx context.Context, id string) (*api.Sandbox, error)
	PauseJob(ctx context.Context, name string, req api.PauseRequest) (*api.JobChange, error)
	ResumeJob(ctx context.Context, name string) (*api.JobChange, error)
}

// Security controls sandboxes' networks, and reports what they have tried.
type Security interface {
	SetNetwork(ctx context.Context, id string, req api.Network) (*api.Sandbox, error)
	// Findings has those of every command that has ended, and of sandboxes that are gone.
	Findings(ctx context.Context, req api.FindingsRequest) (*api.FindingList, error)
}

// Commands runs programs. When ctx ends first, Exec and ExecStream kill the command's tree, wait
// until it is dead, and return its cancelled result together with an error that wraps ctx's.
type Commands interface {
	Exec(ctx context.Context, id string, req api.ExecRequest) (*api.ExecResult, error)
	// ExecStream passes the started event and then output events to emit, one at a time. A slow emit
	// slows the command; an error from it cancels the command and is returned.
	ExecStream(ctx context.Context, id string, req api.ExecRequest, emit func(api.ExecEvent) error) (*api.ExecResult, error)
	// WriteStdin copies r to a command started with KeepStdinOpen, and closes its input unless keepOpen.
	// It returns early and without error if the command ends meanwhile, maybe while a read of r is pending.
	WriteStdin(ctx context.Context, id, execID string, r io.Reader, keepOpen bool) error
	// CancelExec returns once the command's tree is dead. If no such command runs, it is no error, and
	// unless one has just ended, one that arrives under that ID in the next minute is cancelled unstarted.
	CancelExec(ctx context.Context, id, execID string) error
	// CloseShell ends a persistent shell, and leaves what it started in the background running.
	// An unknown name is no error.
	CloseShell(ctx context.Context, id, name string) error
}

// Processes runs commands that outlive the call, and the node. WriteStdin and CancelExec reach them too.
type Processes interface {
	StartProcess(ctx context.Context, id string, req api.ProcessRequest) (*api.Process, error)
	ListProcesses(ctx context.Context, id string) (*api.ProcessList, error)
	// Attach emits a started event and the process's output from offset on, or from the oldest that is
	// kept, and returns its result when it ends. The end of ctx, or an error from emit, only detaches.
	Attach(ctx context.Context, id, execID string, offset int64, emit func(api.ExecEvent) error) (*api.ExecResult, error)
	// Signal signals the process group of any running command.
	Signal(ctx context.Context, id, execID string, req api.SignalRequest) error
	Resize(ctx context.Context, id, execID string, size api.TerminalSize) error
}

// Jobs groups sandboxes under leases.
type Jobs interface {
	// OpenJob makes a job, or sets the lease and priority of the one with that name and renews it.
	OpenJob(ctx context.Context, req api.JobRequest) (*api.Job, error)
	RenewJob(ctx context.Context, name string) (*api.Job, error)
	GetJob(ctx context.Context, name string) (*api.Job, error)
	ListJobs(ctx context.Context) (*api.JobList, error)
	// DeleteJob is DestroyMatching for the job, which it also ends. An unknown name is no error.
	DeleteJob(ctx context.Context, name string) (*api.Deletion, error)
	// ListPending returns the commands, in a job that parks, that Exec began under an idempotency key and
	// whose result no caller has received.
	ListPending(ctx context.Context, name string) (*api.PendingList, error)
	// Collect waits for a pending command's result, which takes it off that list.
	Collect(ctx context.Context, id, execID string) (*api.ExecResult, error)
}

// Runs does a sandbox's whole life in one call. File contents are exact bytes here.
type Runs interface {
	RunOnce(ctx context.Context, req api.RunRequest) (*api.RunResult, error)
	// RunBatch gives each run its own result or error, in order.
	RunBatch(ctx context.Context, req api.RunBatchRequest) (*api.RunBatchResult, error)
}

// Files works on a sandbox's files, as its root. Paths resolve inside the sandbox; a relative one starts
// from its working directory, and "~" is the home of the request's user, or else of the sandbox's.
// A reader that is returned fails, rather than ends, if the transfer breaks.
type Files interface {
	// WriteFile makes missing parents. A failed upload leaves an existing file as it was.
	WriteFile(ctx context.Context, id, path string, r io.Reader, opts api.FileOptions) error
	ReadFile(ctx context.Context, id, path string) (io.ReadCloser, error)
	// WriteArchive unpacks a tar into the directory at path, which is made if missing.
	// One that exists keeps its own mode and owner.
	WriteArchive(ctx context.Context, id, path string, r io.Reader) error
	// ReadArchive packs a directory's contents, named from "./". Anything else, a symbolic link
	// included, is packed as one entry under its base name. A trailing slash follows a link.
	ReadArchive(ctx context.Context, id, path string) (io.ReadCloser, error)

	Stat(ctx context.Context, id string, req api.PathRequest) (*api.FileInfo, error)
	// ListDir follows a link given as the path, and no other. Past a limit it fails with api.CodeTooLarge.
	ListDir(ctx context.Context, id string, req api.DirRequest) (*api.DirListing, error)
	// MakeDir makes missing parents. A directory that exists is api.CodePathExists.
	MakeDir(ctx context.Context, id string, req api.PathRequest) (*api.FileInfo, error)
	// Move is rename(2), after it has made the new path's parents.
	Move(ctx context.Context, id string, req api.MoveRequest) (*api.FileInfo, error)
	// Remove takes a whole tree, and follows no link. A missing path is no error.
	Remove(ctx context.Context, id string, req api.PathRequest) error
	// WatchDir emits api.WatchStarted and then each change, and counts as an operation meanwhile. It always
	// returns an error: ctx's, emit's, or why it cannot go on, such as lost changes or a lost directory.
	WatchDir(ctx context.Context, id string, req api.WatchRequest, emit func(api.FileEvent) error) error
}

// Ports reaches servers in a sandbox, which needs no network for it.
type Ports interface {
	// DialPort connects to the port on 127.0.0.1, or else on ::1; ctx bounds only that. The connection has
	// deadlines and CloseWrite, and counts as an operation until it is closed. If it breaks, reads fail
	// rather than end.
	DialPort(ctx context.Context, id string, port int) (net.Conn, error)
}

// Images manages the image store.
type Images interface {
	// PullImage calls progress, if it is not nil, one call at a time and never after returning.
	PullImage(ctx context.Context, req api.PullRequest, progress func(api.PullProgress)) (*api.Image, error)
	ImportImage(ctx context.Context, name string, r io.Reader) (*api.Image, error)
	PushImage(ctx context.Context, req api.PushRequest, progress func(api.PullProgress)) (*api.Pushed, error)
	// ConvertImage and PushImage call progress as PullImage does.
	ConvertImage(ctx context.Context, req api.ConvertRequest, progress func(api.PullProgress)) (*api.Converted, error)
	ReadBlob(ctx context.Context, req api.BlobRequest) (io.ReadCloser, error)
	ListImages(ctx context.Context) (*api.ImageList, error)
	RemoveImage(ctx context.Context, name string) error
}

// AsError types err, keeping the context that wrapping added. What has no type is the platform's fault.
func AsError(err error) *api.Error {
	if typed, ok := errors.AsType[*api.Error](err); ok {
		whole := *typed
		whole.Detail = err.Error()
		return &whole
	}
	if errors.Is(err, context.Canceled) {
		return api.Errorf(api.CodeCancelled, "%w", err)
	}
	return api.Errorf(api.CodeInternal, "%w", err)
}
