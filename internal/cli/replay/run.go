package replay

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/service"
)

// A command that queues behind another in its shell may not start until later steps end that one.
const startWait = time.Second

// Options sets a replay's pace.
type Options struct {
	// MaxPause caps the recorded pauses between events, which background work may have needed.
	MaxPause time.Duration
	// Patience is how long a command may run over twice its recorded time before it is cancelled.
	Patience time.Duration
}

type runner struct {
	Options
	svc       service.Service
	id        string
	log       follower
	running   map[*command]*attempt
	snapshots map[string]string // its own, by the recorded IDs
	commands  sync.WaitGroup
	report    Report
}

// attempt is a command as it runs in the replay.
type attempt struct {
	started, ended chan struct{}
	cancelled      bool  // by a recorded cancel
	err            error // set before ended is closed
}

// Run replays the plan in a sandbox made from p.Create, and stops at the first difference.
// Commands that still run then are cancelled; background processes are left.
func (p *Plan) Run(ctx context.Context, svc service.Service, id string, opts Options) (*Report, error) {
	r := &runner{Options: opts, svc: svc, id: id, log: follower{svc: svc, id: id}, running: map[*command]*attempt{}}
	r.report.SandboxID, r.snapshots = id, map[string]string{}
	defer r.deleteSnapshots(ctx)
	ctx, cancel := context.WithCancel(ctx)
	defer r.commands.Wait()
	defer cancel()
	for i := 1; i < len(p.steps) && !r.report.stopped(); i++ {
		s := p.steps[i]
		if err := r.play(ctx, s, s.Time.Sub(p.steps[i-1].Time)); err != nil {
			return nil, fmt.Errorf("replay event %d: %w", s.Seq, err)
		}
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	r.report.Matched = !r.report.stopped()
	return &r.report, nil
}

// play replays one step, which was recorded this long after the one before.
func (r *runner) play(ctx context.Context, s *step, gap time.Duration) error {
	var act func(context.Context, *step) error
	switch s.Type {
	case api.EventExecEnded:
		return r.finish(ctx, s, gap)
	case api.EventLimitReached:
		r.report.Incomplete = fmt.Sprintf("the trajectory was full at event %d, so what followed cannot be replayed", s.Seq)
		return nil
	case api.EventExecStarted, api.EventProcessStarted:
		act = r.start
	case api.EventStdinWritten, api.EventSignalled:
		act = r.steer
	case api.EventFileWritten, api.EventArchiveWritten:
		if s.Type == api.EventFileWritten && s.Error != nil {
			return nil // it changed nothing, whereas an archive that fails is unpacked in part
		}
		act = r.upload
	case api.EventDirectoryMade, api.EventPathMoved, api.EventPathRemoved:
		act = r.changePath
	case api.EventNetworkChanged:
		act = func(ctx context.Context, s *step) error {
			_, err := r.svc.SetNetwork(ctx, r.id, *cmp.Or(s.Network, new(api.Network)))
			return err
		}
	case api.EventSnapshot:
		act = r.snapshot
	case api.EventReset:
		act = r.reset
	case api.EventShellClosed:
		act = func(ctx context.Context, s *step) error { return r.svc.CloseShell(ctx, r.id, s.Detail) }
	default:
		return nil
	}
	if s.Cut {
		r.report.Incomplete = fmt.Sprintf("event %d (%s: %s) was cut, as it was too large to keep, and cannot be replayed", s.Seq, s.Type, s.describe())
		return nil
	}
	wait(ctx, nil, min(gap, r.MaxPause))
	return act(ctx, s)
}

func (r *runner) start(ctx context.Context, s *step) error {
	a := &attempt{started: make(chan struct{}), ended: make(chan struct{})}
	r.running[s.command] = a
	markStarted := sync.OnceFunc(func() { close(a.started) })
	emit := func(api.ExecEvent) error { markStarted(); return nil }
	r.commands.Go(func() {
		defer markStarted()
		defer close(a.ended)
		if s.Type == api.EventExecStarted {
			req := *s.Exec
			req.ExecID = s.command.name()
			_, a.err = r.svc.ExecStream(ctx, r.id, req, emit)
			return
		}
		req := *s.Process
		req.ExecID = s.command.name()
		if _, a.err = r.svc.StartProcess(ctx, r.id, req); a.err == nil {
			_, a.err = r.svc.Attach(ctx, r.id, req.ExecID, 0, emit)
		}
	})
	limit := r.Patience
	if s.Exec != nil && s.Exec.Shell != "" {
		limit = startWait
	}
	wait(ctx, a.started, limit)
	return nil
}

// steer sends input or a signal. If the command has ended too early, its result will show that.
func (r *runner) steer(ctx context.Context, s *step) (err error) {
	a, name := r.running[s.command], s.command.name()
	if s.Type == api.EventSignalled && s.Detail == "cancel" {
		a.cancelled = true
		return r.svc.CancelExec(ctx, r.id, name)
	}
	wait(ctx, a.started, r.Patience)
	// A command that has taken another course may never read its input.
	bounded, cancel := context.WithTimeout(ctx, r.Patience+s.command.recordedTime())
	defer cancel()
	if s.Type == api.EventSignalled {
		err = r.svc.Signal(bounded, r.id, name, api.SignalRequest{Signal: s.Detail, LeaderOnly: s.LeaderOnly})
	} else {
		err = r.svc.WriteStdin(bounded, r.id, name, strings.NewReader(s.Data.Content), s.KeepOpen)
	}
	if isPlatformFault(err) && bounded.Err() == nil {
		return err
	}
	return nil
}

func (r *runner) upload(ctx context.Context, s *step) (err error) {
	content := strings.NewReader(s.Data.Content)
	if s.Type == api.EventFileWritten {
		err = r.svc.WriteFile(ctx, r.id, s.Data.Path, content, api.FileOptions{Mode: s.Data.Mode, User: s.Data.User, Attributes: s.Data.Attributes})
	} else {
		err = r.svc.WriteArchive(ctx, r.id, s.Data.Path, content)
	}
	return r.judge(ctx, s, err, &r.report.Uploads)
}

// changePath also repeats one that failed, which may have done a part of its work.
func (r *runner) changePath(ctx context.Context, s *step) (err error) {
	switch req := (api.PathRequest{Path: s.Change.Path, User: s.Change.User}); s.Type {
	case api.EventDirectoryMade:
		_, err = r.svc.MakeDir(ctx, r.id, req)
	case api.EventPathMoved:
		_, err = r.svc.Move(ctx, r.id, api.MoveRequest{From: req.Path, To: s.Change.To, User: req.User})
	default:
		err = r.svc.Remove(ctx, r.id, req)
	}
	return r.judge(ctx, s, err, &r.report.PathChanges)
}

// judge takes the outcome of a step on files, and counts it if that is no difference.
func (r *runner) judge(ctx context.Context, s *step, err error, count *int) error {
	switch {
	case isPlatformFault(err) || ctx.Err() != nil:
		return err
	case err != nil && s.Error == nil:
		r.report.differ(s, &Difference{Field: "error", Recorded: "none", Replayed: describeError(service.AsError(err))})
	default:
		*count++
	}
	return nil
}

// finish waits for a command's end, and compares it with the recorded one.
func (r *runner) finish(ctx context.Context, s *step, gap time.Duration) error {
	a := r.running[s.command]
	for _, late := range s.late {
		if err := r.play(ctx, late, gap); err != nil || r.report.stopped() {
			return err
		}
		gap = 0
	}
	limit := r.Patience + 2*s.command.recordedTime()
	// A dropped connection cancels a command with no event of its own.
	if s.command.resultUnknown() || s.Result != nil && s.Result.Outcome == api.OutcomeCancelled && !a.cancelled {
		limit = min(gap, r.MaxPause)
	}
	if !wait(ctx, a.ended, limit) {
		if err := r.svc.CancelExec(ctx, r.id, s.command.name()); err != nil {
			return err
		}
		<-a.ended
	}
	switch {
	case isPlatformFault(a.err) || ctx.Err() != nil:
		return a.err
	case s.command.resultUnknown():
		return nil
	}
	var replayed api.Event
	if a.err != nil {
		replayed.Error = service.AsError(a.err)
	} else {
		// From the new trajectory, so that both outputs are cut alike.
		end, err := r.log.endOf(ctx, s.command.name())
		if err != nil {
			return err
		}
		replayed = end.Event
	}
	if difference := compare(s.Event, replayed); difference != nil {
		r.report.differ(s, difference)
	} else {
		r.report.Commands++
	}
	return nil
}

func (c *command) recordedTime() time.Duration {
	if c.end == nil {
		return 0
	}
	return max(c.end.Time.Sub(c.start.Time), 0)
}

func isPlatformFault(err error) bool {
	return err != nil && service.AsError(err).Blame == api.BlamePlatform
}

// wait reports whether done was closed before limit or the end of ctx.
func wait(ctx context.Context, done <-chan struct{}, limit time.Duration) bool {
	select {
	case <-done:
		return true
	case <-time.After(limit):
	case <-ctx.Done():
	}
	return false
}
