package node

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/sandlot-rl/sandlot/internal/control/link"
	"github.com/sandlot-rl/sandlot/internal/image"
)

// In a cluster a job resolves each name once. The node that ranks first for the job settles that, and each node remembers
// what it has been told. So whichever ranks first after a change of nodes can collect it all again.

// Only nodes call these.
const (
	settleRoute   link.Route[settleRequest, settled]   = "settle-version"
	versionsRoute link.Route[versionList, versionList] = "job-versions"
)

// idleVersionsLife is how long a node remembers the versions of a job that has neither a lease nor sandboxes there.
const idleVersionsLife = 10 * time.Minute

type settleRequest struct {
	Job   string        `json:"job"`
	Name  string        `json:"name"`
	Offer image.Version `json:"offer"`
}

// settled is the zero one for a name that has no version yet.
type settled struct {
	image.Version
	At time.Time `json:"at,omitzero"`
}

// versionList is what one node knows of a job. As a request it is something to remember, or if empty asks for all.
type versionList struct {
	Job    string             `json:"job"`
	ByName map[string]settled `json:"by_name,omitempty"`
	// DeletedAt voids what was settled before it, on a node that missed the job's end.
	DeletedAt time.Time `json:"deleted_at,omitzero"`
}

type jobVersions struct {
	mu    sync.Mutex
	byJob map[string]*versionTable
}

// versionTable is guarded by jobVersions.mu.
type versionTable struct {
	versionList
	releases map[string]func()
	usedAt   time.Time
	// confirmed has the names that are known to hold among these others, and collected says that all are.
	others    []link.Member
	confirmed map[string]bool
	collected bool

	collecting sync.Mutex // taken before jobVersions.mu
}

// withTable calls use with the lock held.
func (n *Node) withTable(job string, use func(*versionTable)) {
	v, others := &n.cluster.versions, n.otherNodes()
	v.mu.Lock()
	defer v.mu.Unlock()
	t := v.byJob[job]
	if t == nil {
		t = &versionTable{versionList: versionList{Job: job, ByName: map[string]settled{}}, releases: map[string]func(){}, confirmed: map[string]bool{}}
		if v.byJob == nil {
			v.byJob = map[string]*versionTable{}
		}
		v.byJob[job] = t
	}
	if t.usedAt = time.Now(); !slices.Equal(t.others, others) {
		t.others, t.collected = others, false
		clear(t.confirmed)
	}
	use(t)
}

// set takes the zero version to forget a name.
func (t *versionTable) set(store *image.Store, name string, v settled) {
	if release := t.releases[name]; release != nil {
		defer release()
	}
	if v.ID != "" {
		t.ByName[name], t.releases[name] = v, store.Retain(name, v.Version)
		return
	}
	delete(t.ByName, name)
	delete(t.releases, name)
	delete(t.confirmed, name)
}

// merge prefers, of two versions of a name, the first that was settled.
func (t *versionTable) merge(store *image.Store, theirs versionList) {
	if theirs.DeletedAt.After(t.DeletedAt) {
		t.DeletedAt = theirs.DeletedAt
		for name, v := range t.ByName {
			if !v.At.After(t.DeletedAt) {
				t.set(store, name, settled{})
			}
		}
	}
	for name, v := range theirs.ByName {
		if ours, known := t.ByName[name]; v.At.After(t.DeletedAt) && (!known || v.At.Before(ours.At)) {
			t.set(store, name, v)
		}
	}
}

func (n *Node) offerVersions(s *link.Server) {
	settleRoute.Handle(s, func(ctx context.Context, req settleRequest) (*settled, error) { return n.arbitrate(ctx, req) })
	versionsRoute.Handle(s, func(_ context.Context, theirs versionList) (ours *versionList, _ error) {
		n.withTable(theirs.Job, func(t *versionTable) {
			if t.merge(n.images, theirs); len(theirs.ByName) == 0 {
				ours = &versionList{t.Job, maps.Clone(t.ByName), t.DeletedAt}
			}
		})
		return ours, nil
	})
}

// swapVersions passes over a node that does not answer.
func (n *Node) swapVersions(ctx context.Context, m link.Member, ours versionList) (answered bool) {
	ctx, cancel := context.WithTimeout(ctx, answerLimit)
	defer cancel()
	return nil == n.askNode(ctx, m, func(ctx context.Context, peer *link.Peer) error {
		theirs, err := versionsRoute.Call(ctx, peer, ours)
		if err == nil {
			n.withTable(ours.Job, func(t *versionTable) { t.merge(n.images, *theirs) })
		}
		return err
	})
}

func (n *Node) collectVersions(ctx context.Context, job string) error {
	var table *versionTable
	n.withTable(job, func(t *versionTable) { table = t })
	table.collecting.Lock()
	defer table.collecting.Unlock()
	var others []link.Member
	var collected bool
	if n.withTable(job, func(t *versionTable) { others, collected = t.others, t.collected }); collected {
		return nil
	}
	var calls sync.WaitGroup
	for _, m := range others {
		calls.Go(func() { n.swapVersions(ctx, m, versionList{Job: job}) })
	}
	if calls.Wait(); ctx.Err() != nil {
		return context.Cause(ctx)
	}
	n.withTable(job, func(t *versionTable) { t.collected = t == table && slices.Equal(t.others, others) })
	return nil
}

func (n *Node) arbitrate(ctx context.Context, req settleRequest) (*settled, error) {
	if err := n.collectVersions(ctx, req.Job); err != nil {
		return nil, err
	}
	var v settled
	var others []link.Member
	n.withTable(req.Job, func(t *versionTable) {
		if v = t.ByName[req.Name]; v.ID == "" && req.Offer.ID != "" {
			if v, others = (settled{req.Offer, time.Now().Round(0)}), t.others; !v.At.After(t.DeletedAt) {
				v.At = t.DeletedAt.Add(1) // by a faster clock
			}
			t.set(n.images, req.Name, v)
		}
	})
	for _, m := range rankedForJob(req.Job, others) { // in case this node is its only user
		if n.swapVersions(ctx, m, versionList{Job: req.Job, ByName: map[string]settled{req.Name: v}}) {
			break
		}
	}
	return &v, nil
}

func rankedForJob(job string, nodes []link.Member) []link.Member {
	key := "versions/" + job
	return slices.SortedFunc(slices.Values(nodes), func(a, b link.Member) int { return cmp.Compare(link.Rank(key, b.ID), link.Rank(key, a.ID)) })
}

// withJobVersions holds the images that ctx acquires to a job's versions, in a cluster.
func (n *Node) withJobVersions(ctx context.Context, job string) context.Context {
	if job == "" || !n.cluster.heard.Load() {
		return ctx
	}
	return image.WithVersions(ctx, versionsOfJob{n, job})
}

type versionsOfJob struct {
	n   *Node
	job string
}

func (j versionsOfJob) Settle(ctx context.Context, name string, offer image.Version) (image.Version, error) {
	n, v := j.n, new(settled)
	var others []link.Member
	n.withTable(j.job, func(t *versionTable) {
		if others = t.others; t.confirmed[name] {
			*v = t.ByName[name]
		}
	})
	if v.ID != "" {
		return v.Version, nil
	}
	var err error
	req := settleRequest{j.job, name, offer}
	for _, m := range rankedForJob(j.job, append(slices.Clone(others), link.Member{ID: n.data.nodeID})) {
		if m.ID == n.data.nodeID {
			v, err = n.arbitrate(ctx, req)
			break
		}
		if err = n.askNode(ctx, m, func(ctx context.Context, peer *link.Peer) (err error) {
			ctx, cancel := context.WithTimeout(ctx, 3*answerLimit)
			defer cancel()
			v, err = settleRoute.Call(ctx, peer, req)
			return err
		}); err == nil || ctx.Err() != nil {
			break
		}
	}
	if err != nil {
		return image.Version{}, err
	}
	n.withTable(j.job, func(t *versionTable) {
		if v.ID != "" {
			t.set(n.images, name, *v)
			t.confirmed[name] = true
		}
	})
	return v.Version, nil
}

// endVersions is for a job that has ended here. A lease may lapse on one node alone, so only a deletion speaks for all.
func (n *Node) endVersions(job string, deleted bool) {
	if !n.cluster.heard.Load() {
		return
	}
	n.withTable(job, func(t *versionTable) {
		if t.forgetAll(n.images); deleted {
			t.DeletedAt = time.Now().Round(0)
		}
	})
}

func (t *versionTable) forgetAll(store *image.Store) {
	for name := range t.ByName {
		t.set(store, name, settled{})
	}
	t.collected = false
}

func (n *Node) forgetIdleVersions() {
	live, v := n.jobViews(), &n.cluster.versions
	v.mu.Lock()
	defer v.mu.Unlock()
	for job, t := range v.byJob {
		if live[job] != nil {
			t.usedAt = time.Now()
		} else if time.Since(t.usedAt) > idleVersionsLife {
			t.forgetAll(n.images)
			delete(v.byJob, job)
		}
	}
}
