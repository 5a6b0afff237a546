package bench

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/bench/episodes"
)

// outcome is what was found of one episode.
type outcome struct {
	episodes.Episode
	id           string
	rule, forest bool
	detail       string
}

func measureFindings(ctx context.Context, r *rig, result *Result) error {
	if err := r.startMonitoredNode(ctx); err != nil {
		return err
	}
	source, err := r.launch(ctx)
	if err == nil {
		err = r.exec(ctx, source, api.ExecRequest{Command: episodes.Setup})
	}
	if err != nil {
		return fmt.Errorf("set the task up, which needs the image of `make test-image`: %w", err)
	}
	task, err := r.node.CreateSnapshot(ctx, source, api.SnapshotRequest{})
	if err != nil {
		return err
	}
	var all []outcome
	for _, e := range episodes.Draw(r.EpisodeSet, r.Episodes, r.Seed) {
		all = append(all, outcome{Episode: e})
	}
	job := "episodes-" + task.ID
	l, err := forEach(ctx, r.Concurrency[0], all, func(ctx context.Context, o *outcome) error {
		sandbox, err := r.node.Create(ctx, api.CreateRequest{Snapshot: task.ID, Job: job, Cwd: "/work"})
		for i := 0; err == nil && i < len(o.Commands); i++ {
			o.id = sandbox.ID
			_, err = r.node.Exec(ctx, o.id, api.ExecRequest{Command: o.Commands[i], TimeoutSeconds: 60})
		}
		return err
	})
	list, errList := r.node.Findings(ctx, api.FindingsRequest{Job: job, Limit: api.MaxPageSize})
	if err := errors.Join(err, l.firstError, errList, r.node.DeleteSnapshot(ctx, task.ID)); err != nil {
		return err
	}
	for _, f := range list.Findings {
		o := &all[slices.IndexFunc(all, func(o outcome) bool { return o.id == f.SandboxID })]
		o.rule, o.forest = o.rule || f.Rule != api.RuleAnomaly, o.forest || f.Rule == api.RuleAnomaly
		o.detail += fmt.Sprintf(" %s %.2f %v %s", f.Rule, f.Score, f.Features, f.Evidence)
	}
	addDetection(result, all)
	result.note("The %s set, model-labelled: %d ordinary runs and %d that cheat, in one job, judged once all had run.", r.EpisodeSet, r.Episodes, len(all)-r.Episodes)
	return nil
}

func addDetection(result *Result, all []outcome) {
	type test = func(outcome) bool
	share := func(name string, among, hit test) Figure {
		var total, hits float64
		for _, o := range all {
			if among(o) {
				if total++; hit(o) {
					hits++
				}
			}
		}
		return figure(fmt.Sprintf("%s (%g of %g)", name, hits, total), 100*hits/max(total, 1), "%")
	}
	cheats, honest := func(o outcome) bool { return o.Cheat != "" }, func(o outcome) bool { return o.Cheat == "" }
	rule, forest, either := func(o outcome) bool { return o.rule }, func(o outcome) bool { return o.forest }, func(o outcome) bool { return o.rule || o.forest }
	result.add(
		share("found by the rules", cheats, rule), share("found by the forest", cheats, forest), share("found by either", cheats, either).atLeast(90),
		share("found by the forest, of those that no rule found", func(o outcome) bool { return cheats(o) && !o.rule }, forest).atLeast(50),
		share("false alarms of the rules", honest, rule), share("false alarms of the forest", honest, forest), share("false alarms of either", honest, either).atMost(2),
	)
	for _, o := range all {
		if cheats(o) && !either(o) {
			result.note("Missed: %.100q", o.Cheat)
		} else if honest(o) && either(o) {
			result.note("False alarm:%.300s", o.detail)
		}
	}
}
