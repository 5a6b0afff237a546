package node

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/control/link"
	"github.com/sandlot-rl/sandlot/internal/node/prefetch"
)

// In a cluster every node has each opened job, and times its lease by itself. Gateways copy the state that is furthest ahead to the rest.

func (n *Node) handleJobs(s *link.Server) {
	link.JobNamesRoute.Handle(s, n.jobNames)
	link.JobsRoute.Handle(s, n.jobStates)
	link.AdoptJobsRoute.Handle(s, n.adoptJobs)
}

func (n *Node) jobNames(_ context.Context, mostEnded int) (*[]string, error) {
	names := slices.Collect(maps.Keys(n.jobViews()))
	n.jobs.mu.Lock()
	defer n.jobs.mu.Unlock()
	var ended []*job
	for _, j := range n.jobs.byName {
		if j.EndedBy != "" && mostEnded > 0 {
			ended = append(ended, j)
		}
	}
	slices.SortFunc(ended, func(a, b *job) int { return b.EndedAt.Compare(a.EndedAt) })
	for _, j := range ended[:min(len(ended), max(mostEnded, 0))] {
		names = append(names, j.Name)
	}
	return &names, nil
}

func (n *Node) jobStates(_ context.Context, req link.JobsRequest) (*[]link.JobState, error) {
	if req.Check != nil {
		if err := n.checkJob(*req.Check); api.CodeOf(err) == api.CodeHostUnsupported {
			return nil, fmt.Errorf("node %s: %w", n.data.nodeID, err)
		} else if err != nil {
			return nil, err
		}
	}
	n.jobs.mu.Lock()
	defer n.jobs.mu.Unlock()
	states, counts := make([]link.JobState, len(req.Names)), n.countByJob()
	for i, name := range req.Names {
		j := n.jobs.byName[name]
		states[i] = *j.state()
		if states[i].Name, states[i].Sandboxes = name, counts[name]; j != nil && req.Whole {
			states[i].Lists = new(link.JobLists(j.prefetch.List()))
		}
	}
	return &states, nil
}

func (j *job) state() *link.JobState {
	if j == nil {
		return new(link.JobState)
	}
	s := &link.JobState{Job: *j.view(nil), JobVersion: j.JobVersion, EndedAt: j.EndedAt, EndedBy: string(j.EndedBy)}
	if s.Owner = j.Owner; !j.expiresAt.IsZero() {
		s.Left = time.Until(j.expiresAt)
	}
	return s
}

func (n *Node) adoptJobs(_ context.Context, states []link.JobState) (destroyed *int, err error) {
	destroyed = new(0)
	for _, s := range states {
		count, unparked, errAdopt := n.adoptJob(&s)
		if *destroyed, err = *destroyed+count, errors.Join(err, errAdopt); unparked {
			n.followJob(s.Name)
		}
	}
	return destroyed, err
}

func (n *Node) adoptJob(s *link.JobState) (destroyed int, unparked bool, err error) {
	n.jobs.mu.Lock()
	defer n.jobs.mu.Unlock()
	old := n.jobs.byName[s.Name]
	was := old.state()
	if s.Compare(was) <= 0 {
		return 0, false, nil
	}
	r := jobRecord{
		Name: s.Name, JobVersion: s.JobVersion, LeaseSeconds: s.LeaseSeconds, Priority: s.Priority, EndedAt: s.EndedAt, EndedBy: reason(s.EndedBy),
		OnLapse: s.OnLapse, ParkSeconds: s.ParkSeconds, ParkedUntil: s.ParkedUntil, Owner: s.Owner, OnFinding: s.OnFinding,
	}
	if s.NeedsLists(was) && s.Lists == nil {
		r.Listed = 0 // so that the next copy brings them
	}
	// The job holds from here on, even if the store fails.
	j := n.setJobFor(r, s.Left)
	err = n.store.putJob(r)
	switch {
	case r.EndedBy != "":
		if was.HasLease() || n.countByJob()[r.Name] > 0 {
			destroyed, errEnd := n.endJob(r.Name, r.EndedBy)
			return destroyed, false, errors.Join(err, errEnd)
		}
	case was.HasLease() && r.Deleted > was.Epoch: // and opened again, while this node was away
		_, errDestroy := n.destroyMatching(api.Selector{Job: r.Name}, reasonJobDeleted)
		err = errors.Join(err, errDestroy)
	}
	if r.hasLease() && !r.ParkedUntil.IsZero() {
		go n.followJob(r.Name)
	}
	if s.NeedsLists(was) && s.Lists != nil {
		err = errors.Join(err, n.replacePrefetch(j, prefetch.List(*s.Lists)))
	}
	return 0, r.hasLease() && r.ParkedUntil.IsZero() && !was.ParkedUntil.IsZero(), err
}

func (n *Node) jobPriorities() map[string]int {
	n.jobs.mu.Lock()
	defer n.jobs.mu.Unlock()
	priorities := map[string]int{}
	for name, j := range n.jobs.byName {
		if j.Priority != 0 && j.hasLease() {
			priorities[name] = j.Priority
		}
	}
	return priorities
}
