// Package eval runs an agent through a set of tasks, and sums up its rewards.
package eval

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/client"
	"github.com/sandlot-rl/sandlot/internal/duration"
	"github.com/sandlot-rl/sandlot/internal/service"
)

const (
	// An agent that never ends must fail, and not be left out when its sandbox expires.
	usualTimeout = time.Hour
	// ttlMargin covers what the agent's clock leaves out, such as an endpoint's outages.
	ttlMargin    = 6 * time.Hour
	leaseSeconds = 30
	closeTimeout = time.Minute
	// After this many failures of the agent in a row, the rest would fail too.
	hopeless = 16
)

// Config says what to run.
type Config struct {
	Dirs     []string
	Agent    Agent
	Rollouts int // of each task
	// Concurrency is by default what keeps the node busy.
	Concurrency int
	// Timeout replaces each task's limit on its agent.
	Timeout      time.Duration
	Public       []string
	Variables    map[string]string
	Runtime      string
	NoTrajectory bool
	ArtifactsDir string
	// Journal has what earlier runs have done, and gets the results.
	Journal *Journal

	// Progress hears of each rollout that ends, or that is found in the journal. It and Warn are called from many goroutines.
	Progress func(rollouts int)
	Warn     func(format string, args ...any)
}

// taskRun is one of the directories.
type taskRun struct {
	dir      string
	task     *api.Task
	outcomes []*Outcome // by rollout
}

type run struct {
	Config
	client *client.Client
	job    string

	mu           sync.Mutex
	dirByID      map[string]string
	resumed      int
	failedInARow int
}

// Run returns once each rollout has a result. After an error, the journal has those that had one.
func Run(ctx context.Context, c *client.Client, cfg Config) (*Summary, error) {
	began := time.Now()
	info, err := c.Info(ctx)
	if err != nil {
		return nil, err
	}
	cfg.Concurrency = cmp.Or(cfg.Concurrency, max(2*info.CPUs+2, cfg.Agent.leastAtOnce))
	r := &run{Config: cfg, client: c, dirByID: map[string]string{}}
	tasks := make([]*taskRun, len(cfg.Dirs))
	for i, dir := range cfg.Dirs {
		tasks[i] = &taskRun{dir: dir, outcomes: make([]*Outcome, cfg.Rollouts)}
	}
	if err := r.inJob(ctx, func(ctx context.Context) error { return r.playAll(ctx, tasks, min(cfg.Concurrency, max(4, info.CPUs))) }); err != nil {
		return nil, err
	}
	if others := len(cfg.Journal.earlier) - r.resumed; others > 0 {
		r.Warn("%d earlier results are not counted: their tasks have changed, or they were not asked for", others)
	}
	summary := summarise(tasks, cfg.Rollouts)
	summary.Agent, summary.Resumed, summary.Seconds = cfg.Agent.name, r.resumed, time.Since(began).Seconds()
	return summary, nil
}

// inJob first ends the job of a run that was killed: with no server, no node has been there to see its lease lapse.
func (r *run) inJob(ctx context.Context, work func(context.Context) error) error {
	if left := r.Journal.leftJob; left != "" {
		if _, err := r.client.DeleteJob(ctx, left); err != nil {
			r.Warn("job %s is left until its lease lapses: %v", left, err)
		}
	}
	lease, err := r.client.KeepJob(ctx, api.JobRequest{LeaseSeconds: leaseSeconds})
	if err != nil {
		return err
	}
	r.job = lease.Name()
	working, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	go func() {
		if <-lease.Done(); lease.Err() != nil {
			stop(fmt.Errorf("the job is lost: %w", lease.Err()))
		}
	}()
	if err = r.Journal.noteJob(r.job); err == nil {
		err = work(working)
	}
	if err != nil && ctx.Err() == nil {
		err = cmp.Or(context.Cause(working), err)
	}
	closing, cancel := context.WithTimeout(context.WithoutCancel(ctx), closeTimeout)
	defer cancel()
	if errClose := lease.Close(closing); errClose != nil {
		r.Warn("job %s is left until its lease lapses: %v", r.job, errClose)
		return err
	}
	return cmp.Or(err, r.Journal.noteJob(""))
}

// playAll sets up only a few tasks ahead of the rollouts, or the node could evict their images before those start.
func (r *run) playAll(ctx context.Context, tasks []*taskRun, setupsAtOnce int) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	var setups, rollouts errgroup.Group
	setups.SetLimit(setupsAtOnce)
	rollouts.SetLimit(r.Concurrency)
	start := func(group *errgroup.Group, work func() error) {
		group.Go(func() error {
			if ctx.Err() != nil {
				return nil
			}
			if err := work(); err != nil {
				stop(err)
			}
			return nil
		})
	}
	for _, t := range tasks {
		start(&setups, func() error {
			missing, err := r.setUp(ctx, t)
			for _, index := range missing {
				start(&rollouts, func() error { return r.play(ctx, t, index) })
			}
			return err
		})
	}
	_, _ = setups.Wait(), rollouts.Wait() // the first failure is the context's cause
	return context.Cause(ctx)
}

// setUp returns the rollouts that are still to be played.
func (r *run) setUp(ctx context.Context, t *taskRun) (missing []int, err error) {
	t.task, err = r.client.UploadTaskDir(ctx, t.dir, api.TaskOptions{Public: r.Public})
	if ctx.Err() != nil {
		return nil, ctx.Err()
	} else if err != nil {
		whole, _ := filepath.Abs(t.dir) // else it is named "."
		t.task = &api.Task{Name: filepath.Base(whole)}
		missing = make([]int, r.Rollouts)
		for index := range missing {
			missing[index] = index
		}
	} else if missing = r.resume(t); len(missing) > 0 {
		err = checkVariables(t.task, r.Variables)
	}
	if err == nil {
		return missing, nil
	}
	r.Warn("%s: %v", t.dir, err)
	refused := api.GradeResult{TaskID: t.task.ID, Task: t.task.Name, Cause: service.AsError(err), Findings: []api.Finding{}, Changes: []api.Change{}, Restored: []string{}}
	for _, index := range missing {
		if err := r.record(t, &Result{Played: client.Played{GradeResult: refused}, Rollout: index}); err != nil {
			return nil, err
		}
	}
	return nil, nil
}

func (r *run) resume(t *taskRun) (missing []int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if first, taken := r.dirByID[t.task.ID]; taken {
		r.Warn("%s is skipped: it is the same task as %s", t.dir, first)
		r.Progress(r.Rollouts)
		t.outcomes = nil
		return nil
	}
	r.dirByID[t.task.ID] = t.dir
	for _, warning := range t.task.Warnings {
		r.Warn("%s: %s", t.dir, warning)
	}
	for index := range t.outcomes {
		if t.outcomes[index] = r.Journal.earlier[member{t.task.ID, index}]; t.outcomes[index] == nil {
			missing = append(missing, index)
		}
	}
	r.resumed += r.Rollouts - len(missing)
	r.Progress(r.Rollouts - len(missing))
	return missing
}

// checkVariables finds what the verifier would lack, before the agent has been paid for.
func checkVariables(task *api.Task, allowed map[string]string) error {
	if name := task.MissingVariable(allowed); name != "" {
		return api.Errorf(api.CodeInvalidRequest, "the task reads the host variable %.64q: allow that with --allow-env", name)
	}
	return nil
}

func (r *run) play(ctx context.Context, t *taskRun, index int) error {
	result := &Result{Rollout: index}
	limit := cmp.Or(r.Timeout, duration.FromSeconds(t.task.AgentTimeoutSeconds), usualTimeout)
	opts := client.PlayOptions{AgentTimeout: -1, NoTrajectory: r.NoTrajectory, Rollout: api.RolloutRequest{
		Job: r.job, Runtime: r.Runtime, Variables: r.Variables,
		TTLSeconds: min(limit.Seconds()+ttlMargin.Seconds()+t.task.VerifierTimeoutSeconds, api.MaxTTLSeconds),
	}}
	var errSaving error
	if r.ArtifactsDir != "" {
		opts.Finally = func(ctx context.Context, id string) {
			result.Artifacts, errSaving = saveArtifacts(ctx, r.client, id, t.task, index, r.ArtifactsDir)
		}
	}
	played, err := r.client.Play(ctx, t.task, func(ctx context.Context, id string) error {
		result.AgentRun = new(AgentRun)
		return r.Agent.act(ctx, &episode{client: r.client, task: t.task, sandboxID: id, limit: limit, variables: r.Variables, AgentRun: result.AgentRun})
	}, opts)
	switch {
	case err != nil:
		return err
	case r.ArtifactsDir != "" && ctx.Err() != nil && (errSaving != nil || result.Artifacts == ""):
		return ctx.Err() // the next run does it whole
	case played.Cause != nil && played.Cause.Code == api.CodeJobEnded:
		return played.Cause
	}
	if result.Played = *played; result.AgentRun != nil {
		result.TimedOut = result.AgentRun.End == endTimeLimit
	}
	if errSaving != nil {
		result.ArtifactsError = errSaving.Error()
		r.Warn("%s, rollout %d: not all artifacts were saved: %v", t.dir, index, errSaving)
	}
	return r.record(t, result)
}

func (r *run) record(t *taskRun, result *Result) error {
	result.Path, result.Agent, result.AgentDigest = t.dir, r.Agent.name, r.Agent.digest
	if err := r.Journal.add(result); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	t.outcomes[result.Rollout] = result.outcome()
	r.Progress(1)
	if result.Cause == nil || result.Cause.Code != api.CodeAgentFailed {
		r.failedInARow = 0
	} else if r.failedInARow++; r.failedInARow == hopeless {
		return fmt.Errorf("stopped, as the agent failed %d times in a row: %w", hopeless, result.Cause)
	}
	return nil
}
