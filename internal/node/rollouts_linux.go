package node

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/duration"
	"github.com/sandlot-rl/sandlot/internal/image"
	"github.com/sandlot-rl/sandlot/internal/runtime/native"
	"github.com/sandlot-rl/sandlot/internal/task"
)

const (
	taskPIDs     = 4096
	entrypointID = "entrypoint"
)

// Rollouts makes sandboxes of a task, all or none.
func (n *Node) Rollouts(ctx context.Context, id string, req api.RolloutRequest) (*api.Batch, error) {
	if err := checkCount("count", req.Count, api.MaxBatch); err != nil {
		return nil, err
	}
	return repeatable(ctx, n, "rollouts "+id, hidingVariables(req, req.Variables), func(c call) (_ *api.Batch, err error) {
		ctx, op := n.begin(ctx, "rollouts", nil)
		defer op.end(&err)
		r, lease, err := n.leaseTask(ctx, id, func(s task.Setup) task.Image { return s.Image })
		if err != nil {
			return nil, err
		}
		defer lease.Release()
		n.tasks.Touch(r)
		if err := n.shareTaskUse(id); err != nil {
			return nil, err
		}
		spec := &r.Spec
		box, err := sandboxFor(&spec.Environment, req.Variables)
		if err != nil {
			return nil, err
		}
		box.Image, box.User, box.Job, box.Labels, box.Runtime = lease.Name, spec.Agent.User, req.Job, req.Labels, cmp.Or(req.Runtime, n.runtimeWithSnapshots())
		box.TTLSeconds = cmp.Or(req.TTLSeconds, api.DefaultTTLSeconds+spec.Agent.TimeoutSeconds+spec.Verifier.TimeoutSeconds)
		if box.Runtime == api.RuntimeGVisor && spec.Separate == nil && healthcheckOf(&spec.Environment, lease.Config) != nil {
			return nil, unsupported(box.Runtime, "loopback that a verifier could share, which a task with a health check needs")
		}
		if err := firstError(validateCreate(box), n.checkCanSave(box.Runtime, false), n.checkCanGuard()); err != nil {
			return nil, err
		}
		return n.createAll(ctx, c, api.BatchRequest{Count: req.Count, Sandbox: box}, source{task: r.ID})
	})
}

func sizeFor(env *task.Environment) api.CreateRequest {
	return api.CreateRequest{CPUs: min(env.CPUs, float64(native.HostCPUs())), MemoryMB: env.MemoryMB, DiskMB: env.DiskMB, PIDs: taskPIDs}
}

func sandboxFor(env *task.Environment, variables map[string]string) (req api.CreateRequest, err error) {
	req = sizeFor(env)
	req.Cwd, req.Network = env.Workdir, networkOf(&api.Network{Allow: env.Allow})
	req.Env, req.Secrets, err = env.Env.Resolve(variables)
	return req, err
}

// readyAll is ready for new sandboxes, side by side, as each may wait for a service.
func (n *Node) readyAll(ctx context.Context, made []api.Sandbox) error {
	const atOnce = 256
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(atOnce)
	for i := range made {
		if made[i].Task == "" {
			continue
		}
		group.Go(func() error {
			s, err := n.find(made[i].ID)
			if err != nil || !s.record.Load().Transient { // one from before a crash is ready
				return err
			}
			if err := n.ready(ctx, s); err != nil {
				return err
			}
			return n.alter(ctx, s, func(context.Context) error {
				defer func() { made[i] = *s.view() }()
				return n.update(s, func(r *record) { r.Transient = false })
			})
		})
	}
	return group.Wait()
}

// ready starts a rollout's services. One that starts from a snapshot has an agent's changes, so they may fail to.
func (n *Node) ready(ctx context.Context, s *sandbox) error {
	now := s.record.Load()
	r, err := n.currentTask(ctx, now.Sandbox.Task, "")
	if api.CodeOf(err) == api.CodeTaskNotFound && now.Base != "" {
		return nil
	} else if err != nil {
		return err
	}
	st, err := n.store.unpackSettings(now.Settings)
	if err != nil {
		return err
	}
	ctx = api.WithIdempotencyKey(ctx, "")
	if now.Base != "" {
		if err := n.startServices(ctx, s, &r.Spec.Environment, st.Image); ctx.Err() != nil || isPlatforms(err) {
			return err
		}
		return nil
	}
	if err := firstError(n.makeLogDirs(ctx, s), n.startServices(ctx, s, &r.Spec.Environment, st.Image)); err != nil {
		return err
	}
	if allow := r.Spec.Agent.Allow; now.Sandbox.Generation == 0 && !slices.Equal(allow, r.Spec.Environment.Allow) {
		_, err = n.SetNetwork(ctx, s.id, api.Network{Allow: allow})
	}
	return err
}

var logDirs = func() []byte {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, name := range [...]string{"agent/", "artifacts/", "verifier/"} {
		_ = w.WriteHeader(&tar.Header{Name: name, Typeflag: tar.TypeDir, Mode: 0o777}) // to memory
	}
	_ = w.Close()
	return archive.Bytes()
}()

func (n *Node) makeLogDirs(ctx context.Context, s *sandbox) error {
	return n.WriteArchive(ctx, s.id, task.LogsDir, bytes.NewReader(logDirs))
}

// startServices runs an image's ENTRYPOINT as Harbor does, and waits until it is healthy or has settled.
func (n *Node) startServices(ctx context.Context, s *sandbox, env *task.Environment, config image.Config) error {
	user := cmp.Or(config.User, "0")
	if len(config.Entrypoint) > 0 {
		argv := append(slices.Clone(config.Entrypoint), "sh", "-c", "sleep infinity")
		if _, err := n.StartProcess(ctx, s.id, api.ProcessRequest{Argv: argv, User: user, ExecID: entrypointID}); err != nil {
			return fmt.Errorf("start the image's ENTRYPOINT: %w", err)
		}
	}
	if check := healthcheckOf(env, config); check != nil {
		return n.awaitHealth(ctx, s, check, user)
	} else if len(config.Entrypoint) > 0 {
		return n.awaitQuiet(ctx, s)
	}
	return nil
}

// healthcheckOf prefers the task's to the image's. It returns nil if neither has one.
func healthcheckOf(env *task.Environment, config image.Config) *task.Healthcheck {
	own := config.Healthcheck
	if env.Healthcheck != nil || own == nil || len(own.Test) < 2 {
		return env.Healthcheck
	}
	const dockersSeconds, dockersRetries = 30, 3
	check := &task.Healthcheck{
		Command: own.Test[1], Retries: cmp.Or(own.Retries, dockersRetries), IntervalSeconds: cmp.Or(own.Interval.Seconds(), dockersSeconds),
		TimeoutSeconds: cmp.Or(own.Timeout.Seconds(), dockersSeconds), StartPeriodSeconds: own.StartPeriod.Seconds(),
	}
	if own.Test[0] == "CMD" {
		check.Command = ""
		for _, word := range own.Test[1:] {
			check.Command += " '" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return check
}

// awaitHealth gives up no sooner than Harbor would, but looks more often.
func (n *Node) awaitHealth(ctx context.Context, s *sandbox, check *task.Healthcheck, user string) error {
	const leastPatience = 5 * time.Second
	patience := max(leastPatience, seconds(check.StartPeriodSeconds+float64(check.Retries)*check.IntervalSeconds))
	longestPause := max(100*time.Millisecond, min(time.Second, seconds(check.IntervalSeconds)))
	began := time.Now()
	for tries, pause := 1, 20*time.Millisecond; ; tries, pause = tries+1, min(pause*3/2, longestPause) {
		result, err := n.Exec(ctx, s.id, api.ExecRequest{Command: check.Command, User: user, TimeoutSeconds: check.TimeoutSeconds, MaxOutputBytes: 500})
		switch {
		case err != nil || result.OK():
			return err
		case time.Since(began) < patience || tries < min(check.Retries, 10):
		case result.Blame == api.BlamePlatform:
			return result.Disturbance()
		default:
			return api.Errorf(api.CodeTaskUnhealthy, "the task's health check failed for %v, last with %s %d and %q%s",
				time.Since(began).Round(time.Second), result.Outcome, result.ExitCode, result.Stdout+result.Stderr, n.entrypointEnd(ctx, s))
		}
		if err := duration.Sleep(ctx, pause); err != nil {
			return err
		}
	}
}

// entrypointEnd describes the ENTRYPOINT if it has ended.
func (n *Node) entrypointEnd(ctx context.Context, s *sandbox) string {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	var output string
	result, err := n.Attach(ctx, s.id, entrypointID, 0, func(event api.ExecEvent) error {
		output += event.Data
		output = output[max(0, len(output)-500):]
		return nil
	})
	if err != nil {
		return ""
	}
	return fmt.Sprintf("; the ENTRYPOINT had ended with %d and %q", result.ExitCode, output)
}

// awaitQuiet stands in for the time that Docker takes before a first command, on which tasks with no health check rely.
func (n *Node) awaitQuiet(ctx context.Context, s *sandbox) error {
	const window, limit, idleSeconds = 250 * time.Millisecond, 10 * time.Second, 0.005
	var used float64
	for began := time.Now(); time.Since(began) < limit; {
		if err := duration.Sleep(ctx, window); err != nil {
			return err
		}
		usage, err := n.Usage(ctx, s.id)
		if err != nil || used > 0 && usage.CPUSeconds-used < idleSeconds && !s.current.Load().lease.Stalled() {
			return err
		}
		used = max(usage.CPUSeconds, 1e-9)
	}
	return nil
}

// rolloutOf finds a sandbox with its task.
func (n *Node) rolloutOf(ctx context.Context, id string) (*sandbox, *task.Record, error) {
	s, err := n.findOwned(ctx, id)
	if err != nil {
		return nil, nil, err
	}
	if id := s.record.Load().Sandbox.Task; id != "" {
		r, err := n.findTask(ctx, id)
		return s, r, err
	}
	return nil, nil, invalid("sandbox %s is no rollout of a task", id)
}

// Solve puts a task's solution in a rollout, and runs it.
func (n *Node) Solve(ctx context.Context, id string, req api.SolveRequest) (*api.ExecResult, error) {
	s, r, err := n.rolloutOf(ctx, id)
	if err != nil {
		return nil, err
	} else if !r.HasSolution {
		return nil, api.Errorf(api.CodeInvalidTask, "the task has no solution/solve.sh")
	}
	env, secret, err := r.Spec.SolutionEnv.Resolve(req.Variables)
	if err != nil {
		return nil, err
	}
	c, err := callOf(ctx, "solve "+id, hidingVariables(nil, req.Variables))
	if err != nil {
		return nil, err
	}
	if len(secret) > 0 {
		s.change.Lock()
		s.secrets.Store(s.secrets.Load().alsoHiding(secret))
		s.change.Unlock()
	}
	result, err := outliving(ctx, c, func(ctx context.Context) (*api.ExecResult, error) {
		if _, err := once(ctx, n, c.part("copy"), keeping{}, func() (*acknowledged, error) {
			if err := n.writePart(ctx, s, r, task.PartSolution, task.SolutionDir); err != nil {
				return nil, err
			}
			return &acknowledged{true}, nil
		}); err != nil {
			return nil, err
		}
		return n.execOnce(ctx, c, id, api.ExecRequest{
			Command: "exec " + task.SolutionDir + "/solve.sh", TimeoutSeconds: r.Spec.Agent.TimeoutSeconds,
			Env: merged(merged(map[string]string{"DEBIAN_FRONTEND": "noninteractive"}, env), secret),
		})
	})
	return n.deliver(ctx, id, c, result, err)
}

func (n *Node) writePart(ctx context.Context, s *sandbox, r *task.Record, part task.Part, dir string) error {
	files, err := n.tasks.Files(r).Open(part)
	if err != nil {
		return err
	}
	defer files.Close()
	return n.WriteArchive(ctx, s.id, dir, files)
}
