package gateway

import (
	"cmp"
	"slices"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/control/placement"
	"github.com/sandlot-rl/sandlot/internal/control/queue"
)

// request describes a sandbox to the queue. It fails if no wait could find that a node.
func (l *launching) request(size api.Quota) (queue.Request, error) {
	want, v := &l.want.sandbox, l.g.view.Load()
	req := queue.Request{Priority: cmp.Or(want.Priority, l.g.jobPriority(want.Job)), Request: placement.Request{
		Job: want.Job, Image: plainName(want.Image), Runtime: want.Runtime, Labels: want.NodeLabels, MemoryBytes: size.MemoryMB << 20, CPUs: size.CPUs,
		BestEffort: want.Class == api.ClassBestEffort, AllowBestEffort: want.AllowBestEffort, Exclude: slices.Clone(l.excluded),
	}}
	if req.Image == "" && want.Snapshot == "" {
		req.Image = api.HostImage
	}
	if l.failure != nil {
		req.Since = l.began
	}
	var unable []string
	labelled, suited, able := 0, 0, 0
	for _, m := range v.up {
		if !l.hasLabels(m) {
			continue
		}
		switch labelled++; {
		case slices.Contains(l.excluded, m.id):
		case l.want.suits != nil && !l.want.suits(m):
			req.Exclude = append(req.Exclude, m.id)
		case !l.isAble(m, size):
			suited, unable = suited+1, append(unable, m.id)
		default:
			suited, able = suited+1, able+1
		}
	}
	switch {
	case able > 0:
		req.Exclude = append(req.Exclude, unable...)
		return req, nil
	case len(l.excluded) > 0:
		return req, l.failure
	case len(v.up) == 0:
		return req, cmp.Or(l.failure, error(errNoNodes))
	case labelled > 0 && suited == 0, labelled == 0 && !v.silentSince.IsZero(), l.hasAbsentCandidate(v, size):
		return req, cmp.Or(l.failure, error(api.Errorf(api.CodeUnavailable, "none of the nodes that could make this sandbox answers")))
	}
	req.Runtime = "" // the queue, or any of the nodes, knows how to say why not
	return req, nil
}

func (l *launching) hasLabels(m *member) bool {
	for key, wanted := range l.want.sandbox.NodeLabels {
		if value, has := m.status().Labels[key]; !has || value != wanted {
			return false
		}
	}
	return true
}

// isAble reports whether a node would take the sandbox if it were empty.
func (l *launching) isAble(m *member, size api.Quota) bool {
	want, s := &l.want.sandbox, m.status()
	memory := s.MemoryBytes
	if want.Class == api.ClassBestEffort || want.AllowBestEffort {
		memory += s.BestEffortBytes
	}
	return size.CPUs <= float64(s.CPUs) && (s.Encrypted || !want.Encrypted) && (want.Runtime == "" || slices.Contains(s.Runtimes, want.Runtime)) &&
		(s.MemoryBytes <= 0 || s.Overcommit <= 0 || float64(size.MemoryMB<<20) <= s.Overcommit*float64(memory))
}

// hasAbsentCandidate tells the platform's fault from a request that no node could ever take.
func (l *launching) hasAbsentCandidate(v *view, size api.Quota) bool {
	for _, m := range v.byID {
		if !slices.Contains(v.up, m) && l.hasLabels(m) && l.isAble(m, size) {
			return true
		}
	}
	return false
}
