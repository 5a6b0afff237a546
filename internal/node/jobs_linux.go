package node

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/control/link"
	"github.com/sandlot-rl/sandlot/internal/node/prefetch"
	"github.com/sandlot-rl/sandlot/internal/snapshot"
)

// endedJobLife is how long creates in a job whose lease has ended are refused. Without that, a trainer
// that outlived its lease would go on making sandboxes that nothing cleans up.
const endedJobLife = 24 * time.Hour

// jobRecord is a job that was opened. Its expiry is not stored: a starting node gives each job a whole
// lease, since nobody could renew it while the node was down.
type jobRecord struct {
	Version      int       `json:"version"`
	Name         string    `json:"name"`
	LeaseSeconds float64   `json:"lease_seconds"`
	Priority     int       `json:"priority"`
	EndedAt      time.Time `json:"ended_at,omitzero"`
	EndedBy      reason    `json:"ended_by,omitempty"`

	// OnLapse is empty for a job that does not park.
	OnLapse     api.Action `json:"on_lapse,omitempty"`
	ParkSeconds float64    `json:"park_seconds,omitempty"`
	ParkedUntil time.Time  `json:"parked_until,omitzero"`
	Owner       string     `json:"owner,omitempty"`

	// OnFinding is empty for a job that only reports.
	OnFinding api.Response `json:"on_finding,omitempty"`

	link.JobVersion
}

func (r jobRecord) hasLease() bool { return r.Name != "" && r.EndedBy == "" }

type job struct {
	jobRecord
	expiresAt time.Time
	lapse     *time.Timer
	prefetch  *prefetch.Fetch
}

type jobTable struct {
	mu     sync.Mutex
	byName map[string]*job
}

// record is the zero one for a job that was never opened.
func (j *job) record() jobRecord {
	if j == nil {
		return jobRecord{}
	}
	return j.jobRecord
}

func (j *job) endedError() error {
	if j == nil || j.EndedBy == "" {
		return nil
	}
	return api.Errorf(api.CodeJobEnded, "job %q has ended (%s): open it again to use that name", j.Name, j.EndedBy)
}

// jobPriority returns the priority of a job that takes creates.
func (n *Node) jobPriority(name string) (int, error) {
	n.jobs.mu.Lock()
	defer n.jobs.mu.Unlock()
	if j := n.jobs.byName[name]; j != nil {
		if j.EndedBy == "" && !j.ParkedUntil.IsZero() {
			return 0, api.Errorf(api.CodeJobParked, "the lease of job %q has lapsed: open or renew it first", name)
		}
		// In a cluster, the job may have been opened before this node joined.
		return j.Priority, firstError(j.endedError(), n.checkMonitored("its job's on_finding", j.OnFinding != ""))
	}
	return 0, nil
}

func (n *Node) checkJob(req api.JobRequest) error {
	return firstError(
		checkOptionalName("name", req.Name), checkSeconds("lease_seconds", req.LeaseSeconds), checkPriority(req.Priority),
		checkAction("on_lapse", req.OnLapse), checkSeconds("park_seconds", req.ParkSeconds), n.checkCanDump(req.OnLapse == api.ActionHibernate),
		n.checkResponse(req.Name, req.OnFinding), n.checkPrefetch(req),
	)
}

// OpenJob makes a job, or changes and renews the one with that name, whose parked sandboxes then go on.
func (n *Node) OpenJob(ctx context.Context, req api.JobRequest) (*api.Job, error) {
	if err := n.checkJob(req); err != nil {
		return nil, err
	}
	return repeatable(ctx, n, "open job", req, func(call) (*api.Job, error) {
		setDefault(&req.Name, "job-"+randomName(12))
		setDefault(&req.LeaseSeconds, api.DefaultLeaseSeconds)
		var r jobRecord
		view, err := n.lease(ctx, req.Name, func(old *job) (_ jobRecord, err error) {
			r, err = reopened(old, req, ownerOf(ctx, req.Name))
			return r, err
		})
		if err == nil {
			view.Owner = r.Owner
			if view.Prefetch, err = n.setPrefetch(ctx, req); err != nil {
				return nil, err
			}
		}
		return view, err
	})
}

// reopened returns the record that a request makes of a job, which may be nil.
func reopened(old *job, req api.JobRequest, caller string) (jobRecord, error) {
	r := jobRecord{Name: req.Name, LeaseSeconds: req.LeaseSeconds, Priority: req.Priority, JobVersion: old.record().JobVersion}
	r.Advance()
	var was jobRecord
	if old != nil && old.EndedBy == "" {
		was = old.jobRecord
	}
	if r.OnFinding = cmp.Or(req.OnFinding, was.OnFinding); r.OnFinding == api.ResponseReport {
		r.OnFinding = ""
	}
	if r.OnLapse = unlessDestroy(cmp.Or(req.OnLapse, was.OnLapse)); r.OnLapse != "" {
		r.ParkSeconds = cmp.Or(req.ParkSeconds, was.ParkSeconds, api.DefaultParkSeconds)
	} else if req.ParkSeconds != 0 {
		return r, invalid("park_seconds needs on_lapse to be pause or hibernate")
	}
	if r.Owner = was.Owner; (r.OnLapse != "" && was.Owner == "") || (was.Owner != "" && was.Owner != caller) {
		r.Owner = newOwner(r.Name)
	}
	return r, nil
}

// lease gives a job the record that next returns, and a whole lease. It returns once the job is no longer parked.
func (n *Node) lease(ctx context.Context, name string, next func(old *job) (jobRecord, error)) (*api.Job, error) {
	n.jobs.mu.Lock()
	old := n.jobs.byName[name]
	r, err := next(old)
	r.ParkedUntil, r.Renewals = time.Time{}, r.Renewals+1
	if err = firstError(old.record().fence(ctx), err); err == nil {
		err = n.store.putJob(r)
	}
	if err != nil {
		n.jobs.mu.Unlock()
		return nil, err
	}
	view := n.setJob(r).view(n.countByJob())
	n.jobs.mu.Unlock()
	if old != nil && !old.ParkedUntil.IsZero() {
		n.followJob(name)
	}
	return view, nil
}

// setJob puts a job in the place of any with its name. The caller holds n.jobs.mu.
func (n *Node) setJob(r jobRecord) *job { return n.setJobFor(r, seconds(r.LeaseSeconds)) }

func (n *Node) setJobFor(r jobRecord, lease time.Duration) *job {
	if old := n.jobs.byName[r.Name]; old != nil && old.lapse != nil {
		old.lapse.Stop()
	}
	j := &job{jobRecord: r, prefetch: n.passPrefetch(r)}
	if n.jobs.byName[r.Name] = j; r.EndedBy == "" {
		if r.ParkedUntil.IsZero() {
			j.expiresAt = time.Now().Add(lease)
		}
		j.lapse = time.AfterFunc(time.Until(cmp.Or(r.ParkedUntil, j.expiresAt)), func() { n.lapse(j) })
	}
	return j
}

// lapse parks a job, or ends one that does not park or has been parked for its time.
func (n *Node) lapse(j *job) {
	n.jobs.mu.Lock()
	defer n.jobs.mu.Unlock()
	if n.jobs.byName[j.Name] != j || n.closing.Err() != nil {
		return
	}
	if r := j.jobRecord; r.OnLapse != "" && r.ParkedUntil.IsZero() {
		r.ParkedUntil = time.Now().UTC().Add(seconds(r.ParkSeconds))
		n.log.Warn("parking a job whose lease lapsed", "job", j.Name, "until", r.ParkedUntil)
		if err := n.store.putJob(n.setJob(r).jobRecord); err != nil {
			n.log.Error("could not store that a job is parked", "job", j.Name, "error", err)
		}
		go n.followJob(j.Name)
		return
	}
	deleted, err := n.endJob(j.Name, reasonLeaseLapsed)
	n.log.Warn("a job's lease lapsed", "job", j.Name, "sandboxes", deleted, "error", err)
}

// endJob needs the caller to hold n.jobs.mu. A create that is under way checks its job again at its end.
func (n *Node) endJob(name string, why reason) (int, error) {
	if err := n.enter(); err != nil {
		return 0, err
	}
	defer n.busy.Done()
	deletion, err := n.destroyMatching(api.Selector{Job: name}, why)
	n.endVersions(name, why == reasonJobDeleted)
	// Even if the store has failed: the job must take no more creates.
	if j := n.jobs.byName[name]; j != nil && j.EndedBy == "" {
		r := j.jobRecord
		r.EndedAt, r.EndedBy = time.Now(), why
		if why == reasonJobDeleted {
			r.Advance()
			r.Deleted = r.Epoch
		}
		err = errors.Join(err, n.store.putJob(n.setJob(r).jobRecord))
	}
	err = errors.Join(err, n.snapshots.Delete(func(r *snapshot.Record) bool { return r.Job == name && r.Name == "" }))
	if err != nil {
		return 0, err
	}
	return deletion.Count, nil
}

// RenewJob gives a job a whole lease from now.
func (n *Node) RenewJob(ctx context.Context, name string) (*api.Job, error) {
	return repeatable(ctx, n, "renew job", name, func(call) (*api.Job, error) {
		return n.lease(ctx, name, func(j *job) (jobRecord, error) {
			if j == nil {
				return jobRecord{}, api.Errorf(api.CodeJobNotFound, "no job %.64q has a lease: open it first", name)
			}
			return j.jobRecord, j.endedError()
		})
	})
}

// DeleteJob destroys a job's sandboxes and ends its lease.
func (n *Node) DeleteJob(ctx context.Context, name string) (*api.Deletion, error) {
	if err := checkName("name", name); err != nil {
		return nil, err
	}
	n.jobs.mu.Lock()
	defer n.jobs.mu.Unlock()
	if err := n.jobs.byName[name].record().fence(ctx); err != nil {
		return nil, err
	}
	count, err := n.endJob(name, reasonJobDeleted)
	if err != nil {
		return nil, err
	}
	return &api.Deletion{Count: count}, nil
}

// GetJob returns a job that has a lease or sandboxes.
func (n *Node) GetJob(_ context.Context, name string) (*api.Job, error) {
	if view := n.jobViews()[name]; view != nil {
		return view, nil
	}
	return nil, api.Errorf(api.CodeJobNotFound, "there is no job %.64q: it has ended or never existed", name)
}

// ListJobs returns the jobs that have a lease or sandboxes.
func (n *Node) ListJobs(context.Context) (*api.JobList, error) {
	list, views := &api.JobList{Jobs: []api.Job{}}, n.jobViews()
	for _, name := range slices.Sorted(maps.Keys(views)) {
		list.Jobs = append(list.Jobs, *views[name])
	}
	return list, nil
}

func (n *Node) jobViews() map[string]*api.Job {
	n.jobs.mu.Lock()
	defer n.jobs.mu.Unlock()
	views, counts := map[string]*api.Job{}, n.countByJob()
	for name, count := range counts {
		views[name] = &api.Job{Name: name, Sandboxes: count}
	}
	for name, j := range n.jobs.byName {
		if j.EndedBy == "" {
			views[name] = j.view(counts)
		}
	}
	return views
}

func (j *job) view(counts map[string]int) *api.Job {
	return &api.Job{
		Name: j.Name, LeaseSeconds: j.LeaseSeconds, ExpiresAt: j.expiresAt.UTC(), Priority: j.Priority, Sandboxes: counts[j.Name],
		OnLapse: j.OnLapse, OnFinding: j.OnFinding, ParkSeconds: j.ParkSeconds, ParkedUntil: j.ParkedUntil,
		Prefetch: j.prefetch.Progress(),
	}
}

func (n *Node) countByJob() map[string]int {
	counts := map[string]int{}
	for _, s := range n.all() {
		if name := s.job(); name != "" && s.visible() {
			counts[name]++
		}
	}
	return counts
}

func (n *Node) recoverJobs() error {
	records, err := n.store.jobs()
	n.jobs.mu.Lock()
	defer n.jobs.mu.Unlock()
	counts := n.countByJob()
	for _, r := range records {
		// The node may have died between a create's record and its look at the job.
		if n.setJob(r); r.EndedBy != "" && counts[r.Name] > 0 {
			_, endErr := n.endJob(r.Name, r.EndedBy)
			err = errors.Join(err, endErr)
		} else if r.Owner != "" && r.EndedBy == "" {
			go n.followJob(r.Name) // or between the job's record and its sandboxes'
		}
	}
	return err
}

func (n *Node) forgetEndedJobs() (err error) {
	n.jobs.mu.Lock()
	defer n.jobs.mu.Unlock()
	for name, j := range n.jobs.byName {
		if j.EndedBy != "" && time.Since(j.EndedAt) > endedJobLife {
			delete(n.jobs.byName, name)
			err = errors.Join(err, n.store.deleteJob(name))
		}
	}
	return err
}
