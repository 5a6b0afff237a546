package node

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/security/anomaly"
)

const (
	reasonFinding reason = "finding"

	maxFindingsEach = 100
)

type reportKey struct {
	rule   api.Rule
	execID string
}

func (n *Node) checkResponse(job string, response api.Response) error {
	acts := response == api.ResponsePause || response == api.ResponseKill
	if !acts && response != "" && response != api.ResponseReport {
		return invalid("on_finding must be report, pause or kill, not %.64q", response)
	}
	if acts && job != "" {
		for _, s := range n.all() {
			if runtime := s.record.Load().Sandbox.Runtime; runtime != api.RuntimeNative && s.matches(api.Selector{Job: job}) {
				return unsupported(runtime, "monitoring, which on_finding needs for the job's sandbox "+s.id)
			}
		}
	}
	return n.checkMonitored("on_finding", acts)
}

// peersOf returns nil for a sandbox that has no job to be compared with, or that is not monitored: it would pass for one that does nothing.
func (n *Node) peersOf(s *sandbox) *anomaly.Job {
	if s.job() == "" || n.watcher == nil || !s.record.Load().Sandbox.Monitored {
		return nil
	}
	peers, found := n.peers.Get(s.job())
	if !found {
		fresh := new(anomaly.Job)
		peers, _, _ = n.peers.PeekOrAdd(s.job(), fresh)
		peers = cmp.Or(peers, fresh)
	}
	return peers
}

// commandEnded comes before the command's end is in the trajectory, so that its activity and findings are there first.
func (n *Node) commandEnded(s *sandbox) {
	n.settle(s)
	if peers := n.peersOf(s); peers != nil && n.jobNamed(s.job()).OnFinding == "" {
		peers.Record(s.vigil.observer)
	} else {
		n.judge(s)
	}
}

// judge asks the forest about a sandbox.
func (n *Node) judge(s *sandbox) {
	peers := n.peersOf(s)
	if peers == nil {
		return
	}
	if verdict := peers.Judge(s.vigil.observer); verdict.Score > anomaly.Threshold {
		evidence := "it is unlike its job's other sandboxes"
		if verdict.Rare != "" {
			evidence += fmt.Sprintf(": it %q", verdict.Rare)
		}
		n.report(s, api.Finding{Rule: api.RuleAnomaly, Evidence: evidence, Score: verdict.Score, Features: verdict.Features})
	}
}

// report completes a finding, records it unless it is a repeat, and responds as the job asks.
func (n *Node) report(s *sandbox, f api.Finding) { n.reportAs(s, reportKey{f.Rule, f.ExecID}, f) }

// reportAs is report with what makes a finding a repeat.
func (n *Node) reportAs(s *sandbox, key reportKey, f api.Finding) {
	v := s.vigil
	v.mu.Lock()
	repeat := v.reported[key] || len(v.reported) >= maxFindingsEach
	if !repeat {
		v.reported[key] = true
	}
	for _, command := range slices.Backward(v.commands) {
		if command.id == f.ExecID || f.Rule == api.RuleAnomaly {
			f.ExecID, f.Command = command.id, command.text
			break
		}
	}
	v.mu.Unlock()
	if repeat || s.record.Load().Probe {
		return
	}
	if peers := n.peersOf(s); peers != nil && f.Rule != api.RuleAnomaly {
		f.Features = peers.Judge(v.observer).Features
	}
	f.SandboxID, f.Job, f.Time, f.Response = s.id, s.job(), time.Now().UTC(), api.ResponseReport
	if f.Project = s.project(); s.ending.Load() == nil && f.Rule != api.RuleGraderTampering {
		f.Response = cmp.Or(n.jobNamed(f.Job).OnFinding, api.ResponseReport)
	}
	event := s.secrets.Load().redactor().Event(api.Event{Type: api.EventFinding, ExecID: f.ExecID, Finding: &f})
	n.note(s, event)
	n.logFor(s, slog.LevelInfo, "a finding", "rule", f.Rule, "response", f.Response)
	_ = n.logFailure(s, n.store.putFinding(*event.Finding)) // the trajectory has it too
	switch f.Response {
	case api.ResponseKill:
		s.end(reasonFinding)
		go n.expire(s)
	case api.ResponsePause:
		go func() {
			_ = n.alter(s.alive, s, func(ctx context.Context) error { return n.logFailure(s, n.pause(ctx, s, reasonFinding)) })
		}()
	case api.ResponseReport:
	}
}

// errKilled returns nil unless a finding has destroyed the sandbox. S is nil once that is gone.
func (n *Node) errKilled(id string, s *sandbox) error {
	if rule := n.store.killedBy(id); rule != "" {
		return errWrecked(id, fmt.Sprintf("a finding (%s) ended it, as its job's on_finding is kill", rule))
	} else if s != nil && *s.ending.Load() == reasonFinding { // the store had no room
		return errWrecked(id, "a finding ended it, as its job's on_finding is kill")
	}
	return nil
}

// Findings returns a page of findings, those of sandboxes that are gone included. It first judges the live ones that it selects,
// but for those whose job would act: a read must not pause or kill, and they are judged after each command.
func (n *Node) Findings(_ context.Context, req api.FindingsRequest) (*api.FindingList, error) {
	if err := checkRange("limit", req.Limit, 1, api.MaxPageSize); err != nil {
		return nil, err
	}
	live := []*sandbox{n.lookup(req.SandboxID)}
	if req.SandboxID == "" {
		live = n.all()
	}
	for _, s := range live {
		if s != nil && req.Cursor == "" && s.matches(api.Selector{Job: req.Job}) && s.project() == cmp.Or(req.Project, s.project()) {
			if n.settle(s); n.jobNamed(s.job()).OnFinding == "" {
				n.judge(s)
			}
		}
	}
	return n.store.findings(req, func(id string) bool { return n.errMoved(id) == nil }) // those of the rest went along
}
