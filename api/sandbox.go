// Package api holds the types, limits and error codes of Sandlot's HTTP API.
package api

import (
	"encoding/json"
	"time"
)

// HostImage is the built-in image made of the node's own programs and libraries.
const HostImage = "host"

const (
	// RuntimeNative isolates a sandbox with the host kernel's namespaces.
	RuntimeNative = "native"
	// RuntimeGVisor gives it a kernel of its own.
	RuntimeGVisor = "gvisor"
	// RuntimeDocker makes it a container of the host's Docker engine.
	RuntimeDocker = "docker"
)

// CLIPath is where a sandbox made WithCLI has the sandlot program.
const CLIPath = "/.sandlot/sandlot"

// ProxiedHeader is "true" on each reply that the HTTP proxy route got from a sandbox, and absent from the API's own.
const ProxiedHeader = "Sandlot-Proxied"

// CreateRequest describes a new sandbox. A zero field takes its default.
type CreateRequest struct {
	Image      string            `json:"image,omitempty" doc:"Image name, pulled if missing. Default: host."`
	Snapshot   string            `json:"snapshot,omitempty" doc:"A snapshot's ID or name, in place of image. Its sandbox's size, env, user, cwd and mounts are then the defaults."`
	FilesOnly  bool              `json:"files_only,omitempty" doc:"Leave out the processes of a snapshot that has them."`
	Runtime    string            `json:"runtime,omitempty" doc:"native, gvisor or docker. Default: the first of the node's runtimes."`
	CPUs       float64           `json:"cpus,omitempty" doc:"CPU time limit, in cores. Default: 1."`
	MemoryMB   int64             `json:"memory_mb,omitempty" doc:"Memory limit in MiB. Default: 1024."`
	DiskMB     int64             `json:"disk_mb,omitempty" doc:"Size of the writable layer in MiB. Default: 10240."`
	ShmMB      int64             `json:"shm_mb,omitempty" doc:"Size of /dev/shm in MiB; its use counts as memory. Default: half of memory_mb."`
	PIDs       int64             `json:"pids,omitempty" doc:"Limit on processes and threads. Default: 1024."`
	Env        map[string]string `json:"env,omitempty" doc:"Variables for every command, over the image's."`
	User       string            `json:"user,omitempty" doc:"Default user, as name, uid, name:group or uid:gid. Default: the image's."`
	Cwd        string            `json:"cwd,omitempty" doc:"Default working directory, made if missing. Default: the image's."`
	Labels     map[string]string `json:"labels,omitempty" doc:"Free-form tags to list by."`
	TTLSeconds float64           `json:"ttl_seconds,omitempty" doc:"Time until the sandbox is destroyed. Default: 3600."`

	Job                string  `json:"job,omitempty" doc:"The job to join. One that was never opened is a plain group with no lease."`
	IdleTimeoutSeconds float64 `json:"idle_timeout_seconds,omitempty" doc:"Do on_idle after this long with no command, transfer or connection under way. Default: never."`
	OnIdle             Action  `json:"on_idle,omitempty" enum:"destroy,pause,hibernate" doc:"Default: destroy."`
	OnTTL              Action  `json:"on_ttl,omitempty" enum:"destroy,pause,hibernate" doc:"Default: destroy. Otherwise it is kept for 30 days, and has ttl_seconds again once it is resumed."`

	Snapshots *SnapshotSchedule `json:"snapshots,omitempty"`
	Secrets   map[string]string `json:"secrets,omitempty" doc:"Variables for every command, which the node never stores."`
	Encrypted bool              `json:"encrypted,omitempty" doc:"Fail unless the node encrypts sandboxes at rest."`

	Network      *Network        `json:"network,omitempty"`
	Profile      Profile         `json:"profile,omitempty" enum:"default,strict"`
	Seccomp      json.RawMessage `json:"seccomp,omitempty" doc:"A profile in Docker's format, which narrows the usual filter and implies no-new-privileges."`
	DenyPrograms []string        `json:"deny_programs,omitempty" doc:"Names of programs to kill as they start. A tripwire: a renamed copy runs."`
	Watch        []string        `json:"watch,omitempty" doc:"Absolute paths at or beneath which any open is a finding."`

	Priority        int     `json:"priority,omitempty" doc:"From -100 to 100; higher leaves the queue first. Default: the job's, else 0."`
	DeadlineSeconds float64 `json:"deadline_seconds,omitempty" doc:"Time that the create may take, in the queue and after it. A pull does not count. Default: the node's, 30."`
	Class           Class   `json:"class,omitempty" enum:"latency_sensitive,best_effort" doc:"Default: latency_sensitive."`
	AllowBestEffort bool    `json:"allow_best_effort,omitempty" doc:"On a busy node, take a best_effort sandbox instead of waiting or being refused."`

	NodeLabels map[string]string `json:"node_labels,omitempty" doc:"Labels that its node must have, all of them. A node's zone, rack and pool are among its labels."`

	CPUSet string    `json:"cpuset,omitempty" doc:"Host CPUs to pin the sandbox to, such as 0-3,8."`
	IO     *IOLimits `json:"io,omitempty"`

	Volumes []Volume `json:"volumes,omitempty" doc:"Files and directories of the node's host to mount."`
	WithCLI bool     `json:"with_cli,omitempty" doc:"Mount the node's sandlot program, read-only, at /.sandlot/sandlot."`

	Layers []string `json:"layers,omitempty" doc:"Images to stack on the image, bottom first; pulled if missing. With a snapshot, those that it lacks go beneath its changes."`
}

// Volume is a file or directory of the node's host, mounted in a sandbox.
type Volume struct {
	HostPath string `json:"host_path,omitempty" doc:"Absolute, and beneath one of the node's volume roots."`
	Path     string `json:"path" doc:"Where the sandbox sees it: absolute, and made if missing."`
	ReadOnly bool   `json:"read_only,omitempty" doc:"Always so beneath a read-only root."`
	Dataset  string `json:"dataset,omitempty" doc:"An image to mount, read-only, in place of a host path. Pulled if missing."`
}

// Class says who yields when the node is short of CPU, memory or disk bandwidth.
type Class string

// The classes.
const (
	ClassLatencySensitive Class = "latency_sensitive"
	// ClassBestEffort runs on what the other class leaves, and is killed first for memory.
	ClassBestEffort Class = "best_effort"
)

// IOLimits bounds a sandbox's use of its disk. Zero is no limit.
type IOLimits struct {
	ReadMBps  float64 `json:"read_mbps,omitempty" doc:"MiB read a second."`
	WriteMBps float64 `json:"write_mbps,omitempty" doc:"MiB written a second."`
	ReadIOPS  int64   `json:"read_iops,omitempty"`
	WriteIOPS int64   `json:"write_iops,omitempty"`
	Priority  string  `json:"priority,omitempty" enum:"high,normal,low,idle" doc:"Default: normal, or idle for best_effort."`
}

// BatchRequest makes several like sandboxes, all or none.
type BatchRequest struct {
	Count   int           `json:"count"`
	Sandbox CreateRequest `json:"sandbox,omitzero"`
}

// Batch is the sandboxes of a BatchRequest.
type Batch struct {
	Sandboxes []Sandbox `json:"sandboxes"`
}

// Selector picks the sandboxes that match all of it. It may not be empty.
type Selector struct {
	Job    string
	Labels map[string]string
}

// Deletion counts the sandboxes that are gone from the API, and are being reclaimed.
type Deletion struct {
	Count int `json:"count"`
}

// Usage is what a sandbox has used.
type Usage struct {
	CPUSeconds      float64 `json:"cpu_seconds"`
	MemoryBytes     int64   `json:"memory_bytes"`
	PeakMemoryBytes int64   `json:"peak_memory_bytes"`
	DiskBytes       int64   `json:"disk_bytes" doc:"Taken in the writable layer."`
	ReadBytes       int64   `json:"read_bytes" doc:"From the writable layer's device."`
	WrittenBytes    int64   `json:"written_bytes" doc:"To the writable layer's device."`
	Processes       int64   `json:"processes" doc:"Threads included."`
}

// Health is the result of a real create, exec and destroy.
type Health struct {
	Status     string  `json:"status" doc:"ok. A failure is an error with status 503."`
	DurationMS float64 `json:"duration_ms"`
}

// State says whether a sandbox can take work.
type State string

// The states of a sandbox.
const (
	StateRunning State = "running"
	// StatePaused means that its processes are frozen, and StateHibernated that they are on disk.
	// A request that needs them resumes it.
	StatePaused     State = "paused"
	StateHibernated State = "hibernated"
	// StateLost means the platform lost the sandbox. Its record stays until it is destroyed or expires.
	StateLost State = "lost"
)

// Sandbox is the record of one sandbox. It leaves out the environment, which may hold secrets.
type Sandbox struct {
	ID        string            `json:"id" doc:"Opaque; lower-case letters and digits."`
	State     State             `json:"state" doc:"running, paused, hibernated or lost."`
	Image     string            `json:"image"`
	ImageID   string            `json:"image_id"`
	Runtime   string            `json:"runtime"`
	CPUs      float64           `json:"cpus"`
	MemoryMB  int64             `json:"memory_mb"`
	DiskMB    int64             `json:"disk_mb"`
	ShmMB     int64             `json:"shm_mb"`
	PIDs      int64             `json:"pids"`
	Labels    map[string]string `json:"labels,omitempty"`
	Waivers   []string          `json:"waivers,omitempty" doc:"Protections that the operator waived and this sandbox lacks."`
	CreatedAt time.Time         `json:"created_at"`
	ExpiresAt time.Time         `json:"expires_at"`

	Job                string    `json:"job,omitempty"`
	IdleTimeoutSeconds float64   `json:"idle_timeout_seconds,omitempty"`
	Class              Class     `json:"class" doc:"The class that it was given."`
	CPUSet             string    `json:"cpuset,omitempty"`
	IO                 *IOLimits `json:"io,omitempty"`
	QueueMS            float64   `json:"queue_ms" doc:"Time that the create waited for admission."`

	Volumes []Volume `json:"volumes,omitempty" doc:"As they are mounted."`
	WithCLI bool     `json:"with_cli,omitempty"`

	Layers   []string          `json:"layers,omitempty" doc:"The images stacked on its image, bottom first."`
	ImageIDs map[string]string `json:"image_ids,omitempty" doc:"The ID of each of its layers and data sets, by name."`

	Snapshot    string            `json:"snapshot,omitempty" doc:"The snapshot that it was created from."`
	ForkedFrom  string            `json:"forked_from,omitempty" doc:"The sandbox that it was forked from."`
	Generation  int               `json:"generation,omitempty" doc:"Rises with each reset, each return from hibernation, and each move or restore."`
	OnIdle      Action            `json:"on_idle,omitempty"`
	OnTTL       Action            `json:"on_ttl,omitempty"`
	PausedBy    string            `json:"paused_by,omitempty" doc:"Why it is paused or hibernated, as in the event."`
	Parked      bool              `json:"parked,omitempty" doc:"Its job's lease has lapsed, and its TTL is stopped."`
	Snapshots   *SnapshotSchedule `json:"snapshots,omitempty"`
	SecretNames []string          `json:"secret_names,omitempty"`
	Encrypted   bool              `json:"encrypted,omitempty"`

	Network      *Network `json:"network,omitempty"`
	Profile      Profile  `json:"profile,omitempty" doc:"Absent for the default."`
	DenyPrograms []string `json:"deny_programs,omitempty"`
	Watch        []string `json:"watch,omitempty"`
	Monitored    bool     `json:"monitored,omitempty" doc:"Its processes are watched with eBPF."`

	Task string `json:"task,omitempty" doc:"The ID of the task that it is a rollout of."`
}

// ListRequest selects one page of sandboxes, oldest first.
type ListRequest struct {
	// Job keeps the sandboxes of that job.
	Job string
	// Labels keeps the sandboxes that have all of these.
	Labels map[string]string
	// Limit is the page size: DefaultPageSize if zero, at most MaxPageSize.
	Limit int
	// Cursor is the Next of the page before.
	Cursor string
}

// SandboxList is one page of sandboxes.
type SandboxList struct {
	Sandboxes []Sandbox `json:"sandboxes"`
	Next      string    `json:"next" doc:"Cursor of the next page; empty on the last."`
}

// TTLRequest moves a sandbox's end.
type TTLRequest struct {
	TTLSeconds float64 `json:"ttl_seconds" doc:"Time from now until the sandbox is destroyed."`
}

// FileOptions says how an uploaded file is stored.
type FileOptions struct {
	// Mode holds Unix permission bits, up to 0o7777. Nil keeps an existing file's, and gives a new one 0o644.
	Mode *uint32
	// User owns the file and any parent directories made for it.
	// Empty keeps an existing file's owner, and gives a new one to the sandbox's default user.
	User string
	// Attributes are the file's user.* extended attributes, without that prefix. An existing file's are not kept.
	Attributes map[string]string
}

// NodeInfo describes the node that answers.
type NodeInfo struct {
	ID         string   `json:"id"`
	Version    string   `json:"version"`
	Cgroups    string   `json:"cgroups" doc:"v1 or v2."`
	CPUs       int      `json:"cpus"`
	Sandboxes  int      `json:"sandboxes"`
	Queued     int      `json:"queued" doc:"Creates waiting for admission."`
	Reclaiming int      `json:"reclaiming" doc:"Deleted sandboxes whose resources are not yet gone."`
	PoolSize   int      `json:"pool_size" doc:"Blanks that the node keeps ready."`
	PoolReady  int      `json:"pool_ready" doc:"Blanks ready now."`
	Waivers    []string `json:"waivers,omitempty"`
	Runtimes   []string `json:"runtimes" doc:"Those that a create may name. The first is the default."`
	Snapshots  int      `json:"snapshots"`
	Monitoring string   `json:"monitoring" doc:"on, off, or unavailable: and the cause."`
	Encrypted  bool     `json:"encrypted,omitempty" doc:"It encrypts sandboxes' data at rest."`
}
