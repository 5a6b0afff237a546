package api

// DrainRequest begins or ends the emptying of a node.
type DrainRequest struct {
	Cancel bool `json:"cancel,omitempty" doc:"Let it take new sandboxes again."`
}

// Drain is how far the emptying of a node has come. It is empty once it has no sandboxes and no snapshots.
type Drain struct {
	Draining  bool             `json:"draining"`
	Sandboxes int              `json:"sandboxes" doc:"Those that are still there."`
	Snapshots int              `json:"snapshots" doc:"Those that it still keeps."`
	Staying   []SandboxFailure `json:"staying,omitempty" doc:"The first 100 sandboxes that cannot move now, and why."`
}

// MaxStaying bounds a Drain's list.
const MaxStaying = 100

// RestoreRequest brings back a sandbox whose node is lost.
type RestoreRequest struct {
	FilesOnly bool              `json:"files_only,omitempty" doc:"Leave out the processes of a snapshot that has them."`
	Secrets   map[string]string `json:"secrets,omitempty" doc:"Without its processes, it needs all the secrets that it had."`
}
