package api

import (
	"context"
	"time"
)

// Action is what becomes of a sandbox that is idle, or whose job's lease lapses.
type Action string

// The actions.
const (
	ActionDestroy Action = "destroy"
	ActionPause   Action = "pause"
	// ActionHibernate only pauses a sandbox that cannot be dumped.
	ActionHibernate Action = "hibernate"
)

// JobRequest opens a job, or reopens the one with that name.
type JobRequest struct {
	Name         string   `json:"name,omitempty" doc:"Letters, digits and -_.: Default: a random one."`
	LeaseSeconds float64  `json:"lease_seconds,omitempty" doc:"How long the job lives after each renewal. Default: 60."`
	Priority     int      `json:"priority,omitempty" doc:"Of its creates, from -100 to 100."`
	OnLapse      Action   `json:"on_lapse,omitempty" enum:"destroy,pause,hibernate" doc:"What becomes of its sandboxes when the lease lapses. Default: what the job has, else destroy."`
	ParkSeconds  float64  `json:"park_seconds,omitempty" doc:"How long they stay paused for a new owner before the job ends. Default: what the job has, else 86400."`
	OnFinding    Response `json:"on_finding,omitempty" enum:"report,pause,kill" doc:"What becomes of a sandbox that has a finding. Default: what the job has, else report."`

	Images   []string `json:"images,omitzero" doc:"Images and layers to fetch in the background, in order, and keep while the job lives. Default: what the job has."`
	Datasets []string `json:"datasets,omitzero" doc:"Likewise, data sets. They come first."`
}

// Job is a group of sandboxes that gets a fair share of the node.
type Job struct {
	Name         string    `json:"name"`
	LeaseSeconds float64   `json:"lease_seconds,omitempty" doc:"Absent for a plain group, which was never opened."`
	ExpiresAt    time.Time `json:"expires_at,omitzero" doc:"When the lease lapses."`
	Priority     int       `json:"priority"`
	Sandboxes    int       `json:"sandboxes"`

	OnLapse     Action    `json:"on_lapse,omitempty" doc:"Absent for destroy."`
	OnFinding   Response  `json:"on_finding,omitempty" doc:"Absent for report."`
	ParkSeconds float64   `json:"park_seconds,omitempty"`
	ParkedUntil time.Time `json:"parked_until,omitzero" doc:"Set while the lease has lapsed and the sandboxes wait for an owner."`
	Owner       string    `json:"owner,omitempty" doc:"Given to whoever opens a job that parks, to send as Sandlot-Job-Owner."`

	Prefetch *Prefetch `json:"prefetch,omitempty"`
}

// JobList is every job, in order of name.
type JobList struct {
	Jobs []Job `json:"jobs"`
}

// JobChange is the result of pausing or resuming a job's sandboxes, each for itself.
type JobChange struct {
	Count    int              `json:"count" doc:"Sandboxes that are now as asked."`
	Failures []SandboxFailure `json:"failures,omitempty"`
}

// SandboxFailure is one sandbox's error.
type SandboxFailure struct {
	SandboxID string `json:"sandbox_id"`
	Error     *Error `json:"error"`
}

// PendingCommand is a command whose result no caller has received.
type PendingCommand struct {
	SandboxID string    `json:"sandbox_id"`
	ExecID    string    `json:"exec_id"`
	Command   string    `json:"command" doc:"Its first 256 bytes."`
	StartedAt time.Time `json:"started_at"`
}

// PendingList is the pending commands of a job that parks, oldest first.
type PendingList struct {
	Commands []PendingCommand `json:"commands"`
}

// CollectRequest asks for a pending command's result.
type CollectRequest struct {
	Encoding Encoding `json:"encoding,omitempty" enum:"text,base64" doc:"Of the output. Default: text."`
}

// OwnerHeader carries the Owners of any Jobs, with commas between. Once another has opened one of those
// jobs, a request with it that concerns that job fails with CodeJobFenced.
const OwnerHeader = "Sandlot-Job-Owner"

type ownerKey struct{}

// WithOwner makes the calls under ctx act as the Owners that OwnerHeader would have. The client does that
// by itself for the jobs that it keeps.
func WithOwner(ctx context.Context, owner string) context.Context {
	return context.WithValue(ctx, ownerKey{}, owner)
}

// Owner returns what WithOwner has set, or "".
func Owner(ctx context.Context) string {
	owner, _ := ctx.Value(ownerKey{}).(string)
	return owner
}
