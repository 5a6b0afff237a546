package node

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/service"
	"github.com/sandlot-rl/sandlot/internal/snapshot"
)

// ScheduleSnapshots starts, changes or stops a sandbox's periodic snapshots.
func (n *Node) ScheduleSnapshots(ctx context.Context, id string, req api.SnapshotSchedule) (*api.Sandbox, error) {
	if err := checkSchedule(&req); err != nil {
		return nil, err
	}
	return repeatableIn(ctx, n, id, "schedule "+id, req, func(call) (*api.Sandbox, error) {
		return n.alterByID(ctx, id, func(_ context.Context, s *sandbox) error {
			if err := n.checkCanSave(s.runtime(), req.Memory); err != nil && scheduleOf(&req) != nil {
				return err
			}
			defer n.planSnapshot(s)
			return n.update(s, func(r *record) { r.Sandbox.Snapshots = scheduleOf(&req) })
		})
	})
}

func checkSchedule(schedule *api.SnapshotSchedule) error {
	if schedule == nil {
		return nil
	}
	return firstError(
		checkRange("interval_seconds", schedule.IntervalSeconds, api.MinSnapshotIntervalSeconds, api.MaxTTLSeconds),
		checkRange("keep", schedule.Keep, 1, api.MaxSnapshotsKept),
	)
}

// scheduleOf returns a copy with its defaults, or nil for none.
func scheduleOf(req *api.SnapshotSchedule) *api.SnapshotSchedule {
	if req == nil || req.IntervalSeconds == 0 {
		return nil
	}
	schedule := *req
	setDefault(&schedule.Keep, api.DefaultSnapshotsKept)
	return &schedule
}

// checkCanDump refuses now what would need CRIU later, when nobody is there to be told.
func (n *Node) checkCanDump(needed bool) error {
	switch {
	case !needed:
		return nil
	case n.runtime == nil:
		return n.checkCanSave(api.RuntimeDocker, true)
	}
	return n.checkCanSave(api.RuntimeNative, true)
}

// planSnapshot sets the next periodic snapshot an interval from now. The caller holds s.change.
func (n *Node) planSnapshot(s *sandbox) {
	if s.schedule != nil {
		s.schedule.Stop()
	}
	if schedule := s.record.Load().Sandbox.Snapshots; schedule != nil {
		s.schedule = time.AfterFunc(seconds(schedule.IntervalSeconds), func() { n.takePeriodic(s, schedule) })
	}
}

func (n *Node) takePeriodic(s *sandbox, schedule *api.SnapshotSchedule) {
	n.upkeep <- struct{}{}
	defer func() { <-n.upkeep }()
	err := n.alter(s.alive, s, func(ctx context.Context) error {
		if s.record.Load().Sandbox.Snapshots != schedule {
			return nil
		}
		defer n.planSnapshot(s)
		if s.state() != api.StateRunning {
			return nil
		}
		taken, err := n.takeListed(ctx, s, snapshot.Record{Snapshot: api.Snapshot{Memory: schedule.Memory, Periodic: true}}, 0)
		if err != nil {
			if ctx.Err() == nil {
				n.note(s, api.Event{Type: api.EventSnapshot, Error: service.AsError(err)})
			}
			return err
		}
		n.backUp(s, taken.ID)
		return n.prunePeriodic(s.id, schedule.Keep)
	})
	if err != nil && s.alive.Err() == nil {
		n.logFor(s, slog.LevelWarn, "a periodic snapshot failed", "code", service.AsError(err).Code) // its detail may be the workload's text
	}
}

func (n *Node) prunePeriodic(id string, keep int) error {
	prunable := func(r *snapshot.Record) bool { return r.SandboxID == id && r.Periodic && r.Name == "" }
	records := slices.DeleteFunc(n.snapshots.Records(), func(r *snapshot.Record) bool { return !prunable(r) })
	if len(records) <= keep {
		return nil
	}
	slices.SortFunc(records, func(a, b *snapshot.Record) int { return b.CreatedAt.Compare(a.CreatedAt) })
	return n.snapshots.Delete(func(r *snapshot.Record) bool { return prunable(r) && slices.Contains(records[keep:], r) })
}
