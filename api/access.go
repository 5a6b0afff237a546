package api

import "time"

// ProjectLabel is on each sandbox and snapshot of a project, whose keys see no others.
const ProjectLabel = "sandlot.project"

// Quota bounds what a project has at once, paused and hibernated sandboxes included. Zero is no bound.
type Quota struct {
	Sandboxes int     `json:"sandboxes,omitempty"`
	CPUs      float64 `json:"cpus,omitempty" doc:"The sum of its sandboxes' limits."`
	MemoryMB  int64   `json:"memory_mb,omitempty" doc:"Likewise."`
	DiskMB    int64   `json:"disk_mb,omitempty" doc:"Likewise."`
	Snapshots int     `json:"snapshots,omitempty" doc:"Periodic ones count, and are never refused."`
}

// Project is a tenant. Sending one makes it, or replaces its settings.
type Project struct {
	ID                  string `json:"id,omitempty" doc:"Marks what it owns. It is the name, with .2, .3 and so on if projects of that name were deleted before. Ignored in a request."`
	Name                string `json:"name" doc:"Up to 32 lower-case letters, digits and inner hyphens."`
	Quota               Quota  `json:"quota,omitzero"`
	RegistryCredentials bool   `json:"registry_credentials,omitempty" doc:"It pulls with the node's credentials, and may use the images that were pulled with them. Default: it pulls anonymously."`
}

// ProjectList is every project, in order of name.
type ProjectList struct {
	Projects []Project `json:"projects"`
}

// Scope is a set of routes that a key may call.
type Scope string

// The scopes.
const (
	// ScopeRead has records, trajectories and findings. Each other scope includes it.
	ScopeRead Scope = "read"
	// ScopeRun makes, enters and ends sandboxes, snapshots and jobs.
	ScopeRun Scope = "run"
	// ScopeImages pulls, imports, tags and removes images.
	ScopeImages Scope = "images"
	// ScopePeer reads the blobs of every project's images, as another node does.
	ScopePeer Scope = "peer"
	// ScopeAdmin is everything, in every project.
	ScopeAdmin Scope = "admin"
)

// KeyRequest makes an API key.
type KeyRequest struct {
	Name    string  `json:"name,omitempty" doc:"A note of what it is for."`
	Project string  `json:"project,omitempty" doc:"The only one that it sees. Without one, it sees all."`
	Scopes  []Scope `json:"scopes,omitempty" doc:"Of read, run, images, peer and admin. Default: run and images."`
}

// Key is an API key.
type Key struct {
	ID        string    `json:"id"`
	Name      string    `json:"name,omitempty"`
	Project   string    `json:"project,omitempty"`
	Scopes    []Scope   `json:"scopes"`
	CreatedAt time.Time `json:"created_at"`
	Secret    string    `json:"secret,omitempty" doc:"What to send as the bearer. Only the reply that makes the key has it."`
}

// KeyList is every key that has been made and not revoked, oldest first.
type KeyList struct {
	Keys []Key `json:"keys"`
}

// AuditEntry is one administrative action.
type AuditEntry struct {
	Seq     int64     `json:"seq"`
	Time    time.Time `json:"time"`
	KeyID   string    `json:"key_id"`
	Source  string    `json:"source" doc:"The address that the request came from."`
	Action  string    `json:"action" doc:"The operation's ID in the OpenAPI document."`
	Subject string    `json:"subject,omitempty"`
	Error   Code      `json:"error,omitempty"`
}

// AuditList is one page of the audit log, oldest first.
type AuditList struct {
	Entries []AuditEntry `json:"entries"`
	Next    string       `json:"next" doc:"Cursor of the next page; empty on the last."`
}

// SignedHeaders must each be covered by a signature, if the request has it, beside @method, @path and @query.
func SignedHeaders() []string {
	return []string{"content-digest", "idempotency-key", "sandlot-job-owner"}
}
