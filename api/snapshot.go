package api

import "time"

// SnapshotRequest saves a sandbox, which runs on.
type SnapshotRequest struct {
	Name       string            `json:"name,omitempty" doc:"Letters, digits and -_.: It stands for the ID wherever one is taken."`
	Memory     bool              `json:"memory,omitempty" doc:"Save the processes too. Needs CRIU on the node."`
	Labels     map[string]string `json:"labels,omitempty"`
	TTLSeconds float64           `json:"ttl_seconds,omitempty" doc:"Time until it is deleted. Default: never if it has a name, else with its job, or after a day if that has no lease."`
}

// Snapshot is a sandbox's files at one moment, with its processes if Memory is set.
type Snapshot struct {
	ID        string            `json:"id"`
	Name      string            `json:"name,omitempty"`
	Memory    bool              `json:"memory" doc:"False for a snapshot of files only."`
	SandboxID string            `json:"sandbox_id"`
	Job       string            `json:"job,omitempty"`
	Image     string            `json:"image"`
	ImageID   string            `json:"image_id"`
	Labels    map[string]string `json:"labels,omitempty"`
	Periodic  bool              `json:"periodic,omitempty" doc:"Taken by the sandbox's schedule, which deletes it in its turn unless it is given a name."`
	Encrypted bool              `json:"encrypted,omitempty"`
	Tier      Tier              `json:"tier,omitempty" doc:"disk, or registry if its next use must first fetch it."`

	Layers      int   `json:"layers" doc:"Its layers over the image's."`
	SizeBytes   int64 `json:"size_bytes" doc:"Disk that it needs beside the image, what it shares with other snapshots included."`
	CopiedBytes int64 `json:"copied_bytes" doc:"Files' bytes that taking it copied."`
	MemoryBytes int64 `json:"memory_bytes,omitempty" doc:"Disk that its own dump of the processes takes."`

	CreatedAt time.Time `json:"created_at"`
	ExpiresAt time.Time `json:"expires_at,omitzero"`
}

// SnapshotUpdate changes the fields that it has.
type SnapshotUpdate struct {
	Name       string   `json:"name,omitempty" doc:"A first name also ends the expiry that a snapshot has for lack of one."`
	TTLSeconds *float64 `json:"ttl_seconds,omitempty" doc:"Time from now until it is deleted; 0 is the default of a new snapshot."`
	Replace    bool     `json:"replace,omitempty" doc:"Delete the snapshot that has the name. At no instant does the name stand for neither."`
}

// SnapshotListRequest selects one page of snapshots, oldest first. Its fields are those of a ListRequest.
type SnapshotListRequest struct {
	SandboxID string
	Job       string
	Labels    map[string]string
	Limit     int
	Cursor    string
}

// SnapshotList is one page of snapshots.
type SnapshotList struct {
	Snapshots []Snapshot `json:"snapshots"`
	Next      string     `json:"next" doc:"Cursor of the next page; empty on the last."`
}

// SnapshotSchedule has a running sandbox saved again and again.
type SnapshotSchedule struct {
	IntervalSeconds float64 `json:"interval_seconds" doc:"At least 1, or 0 to stop."`
	Keep            int     `json:"keep,omitempty" doc:"How many of the newest stay. Default: 3."`
	Memory          bool    `json:"memory,omitempty"`
}

// ForkRequest makes copies of a sandbox or a snapshot, all or none.
type ForkRequest struct {
	Count      int               `json:"count"`
	Memory     bool              `json:"memory,omitempty" doc:"Have the processes continue in each. They do anyway from a snapshot that has them."`
	FilesOnly  bool              `json:"files_only,omitempty" doc:"Leave out the processes of a snapshot that has them."`
	Job        string            `json:"job,omitempty" doc:"Default: the source's, unless that is a snapshot with a name."`
	Labels     map[string]string `json:"labels,omitempty" doc:"Over those of the source's sandbox."`
	Env        map[string]string `json:"env,omitempty" doc:"Over the source's, for new commands."`
	Secrets    map[string]string `json:"secrets,omitempty" doc:"Over those of a source sandbox. A snapshot of files has none."`
	TTLSeconds float64           `json:"ttl_seconds,omitempty" doc:"Default: what the source was created with."`
}

// ResetRequest takes a sandbox back. It keeps its ID, settings and TTL.
type ResetRequest struct {
	Snapshot  string `json:"snapshot,omitempty" doc:"ID or name of a snapshot of the same image. Default: what the sandbox started from."`
	FilesOnly bool   `json:"files_only,omitempty" doc:"Leave out the processes of a snapshot that has them."`
}

// PauseRequest stops a sandbox's processes until it is resumed, or gets a request that needs them.
type PauseRequest struct {
	Hibernate bool `json:"hibernate,omitempty" doc:"Save it to disk and free all else. Needs CRIU on the node."`
	StopTTL   bool `json:"stop_ttl,omitempty" doc:"Keep it for 30 days, and let its TTL go on once it is resumed."`
}

// DiffRequest asks which paths differ.
type DiffRequest struct {
	// From is a snapshot of the same image. The default is a snapshot's image, or what a sandbox started from.
	From string
	// Path keeps the changes at and beneath this absolute path.
	Path string
	// Limit is the most changes to return: DefaultDiffSize if zero, at most MaxDiffSize.
	Limit int
}

// Diff lists changes, each directory before what it holds.
type Diff struct {
	Changes   []Change `json:"changes"`
	Truncated bool     `json:"truncated" doc:"There are more than the limit."`
}

// ChangeKind says what has happened at a path.
type ChangeKind string

// The kinds of change.
const (
	ChangeAdded    ChangeKind = "added"
	ChangeModified ChangeKind = "modified"
	ChangeDeleted  ChangeKind = "deleted"
)

// Change is one path that differs. A deleted directory stands for all that it held.
type Change struct {
	Path    string     `json:"path"`
	Kind    ChangeKind `json:"kind" enum:"added,modified,deleted"`
	RawPath []byte     `json:"raw_path,omitempty" doc:"The path's bytes in base64, where they are not UTF-8."`
}

// TagRequest makes an image of a snapshot's files.
type TagRequest struct {
	Image string `json:"image" doc:"The image's name."`

	ChangesOnly bool `json:"changes_only,omitempty" doc:"Make a layer: only what differs from the snapshot's image and layers."`
}
