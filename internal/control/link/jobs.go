package link

import (
	"cmp"
	"time"

	"github.com/sandlot-rl/sandlot/api"
)

const (
	// JobNamesRoute returns the names of the jobs that have a lease or sandboxes, and of as many that have ended as it is asked for, latest first.
	JobNamesRoute Route[int, []string] = "job-names"
	// JobsRoute returns a state for each name.
	JobsRoute Route[JobsRequest, []JobState] = "jobs"
	// AdoptJobsRoute has a node take each state that is ahead of its own. It returns how many sandboxes that has destroyed.
	AdoptJobsRoute Route[[]JobState, int] = "adopt-jobs"
)

// JobsRequest asks what a node knows of jobs.
type JobsRequest struct {
	Names []string `json:"names"`
	// Whole also asks for their Lists.
	Whole bool `json:"whole,omitempty"`
	// Check, unless nil, fails the call if the node could not honour it.
	Check *api.JobRequest `json:"check,omitempty"`
}

// JobVersion counts what callers have done to a job. A lapse leaves it alone, so a renewal elsewhere overrules that.
type JobVersion struct {
	// Epoch grows at each opening and deletion. It is near the time in nanoseconds, so it also orders jobs that knew nothing of each other.
	Epoch    int64 `json:"epoch,omitempty"`
	Renewals int64 `json:"renewals,omitempty"`
	// Deleted and Listed are the epochs of the last deletion, and of the last change to what is fetched ahead.
	Deleted int64 `json:"deleted,omitempty"`
	Listed  int64 `json:"listed,omitempty"`
}

// Advance starts an epoch.
func (v *JobVersion) Advance() { v.Epoch, v.Renewals = max(v.Epoch+1, time.Now().UnixNano()), 0 }

// JobState is a job on one node. It has no LeaseSeconds if the node never saw it opened.
type JobState struct {
	api.Job
	JobVersion
	// Left is what remains of the lease, as clocks differ.
	Left    time.Duration `json:"left,omitempty"`
	EndedAt time.Time     `json:"ended_at,omitzero"`
	EndedBy string        `json:"ended_by,omitempty"`
	Lists   *JobLists     `json:"lists,omitempty"`
}

// JobLists is what a job fetches ahead.
type JobLists struct {
	Images    []string `json:"images,omitempty"`
	Datasets  []string `json:"datasets,omitempty"`
	Anonymous bool     `json:"anonymous,omitempty"`
}

// HasLease is also true of a job that is parked.
func (s *JobState) HasLease() bool { return s.LeaseSeconds > 0 && s.EndedBy == "" }

// Compare is positive if s is ahead. Within one version a lapse is, since a node that restarts takes a whole lease.
func (s *JobState) Compare(other *JobState) int {
	return cmp.Or(cmp.Compare(s.Epoch, other.Epoch), cmp.Compare(s.Renewals, other.Renewals), cmp.Compare(s.stage(), other.stage()))
}

func (s *JobState) stage() int {
	switch {
	case s.EndedBy != "":
		return 3
	case !s.ParkedUntil.IsZero():
		return 2
	case s.LeaseSeconds > 0:
		return 1
	}
	return 0
}

// NeedsLists reports whether a node with that state lacks the Lists of s.
func (s *JobState) NeedsLists(behind *JobState) bool {
	return s.HasLease() && s.Listed != 0 && (s.Listed != behind.Listed || !behind.HasLease())
}
