package node

import (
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
	"github.com/sandlot-rl/sandlot/internal/task"
)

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
