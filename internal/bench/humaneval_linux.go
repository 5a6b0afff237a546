package bench

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/bench/peer"
	"github.com/sandlot-rl/sandlot/internal/bench/tether"
	"github.com/sandlot-rl/sandlot/internal/duration"
)

const humanEvalName = "humaneval"

func measureHumanEval(ctx context.Context, r *rig, result *Result) error {
	problems, err := readProblems(r.HumanEval)
	if err != nil {
		return err
	}
	dir := filepath.Join(r.dir, humanEvalName)
	tasks, err := writeProblems(dir, r.image, firstTasks(problems, r.Tasks))
	if err != nil {
		return err
	}
	docker := dockerTrials(r, tasks)
	if err := docker.measureBefore(ctx, r, result); err != nil {
		return err
	}
	if err := errors.Join(r.startNode(ctx, r.PoolSize), r.flush()); err != nil {
		return err
	}
	total, calmFile, killedFile := len(tasks)*r.Rollouts, dir+"-calm.jsonl", dir+"-killed.jsonl"
	took, err := operation(func(ctx context.Context) error { return r.eval(ctx, dir, calmFile) }).timed(ctx)
	if err != nil {
		return err
	}
	killedAt, err := r.evalAcrossKill(ctx, dir, killedFile, total/2)
	if err != nil {
		return fmt.Errorf("with the node killed: %w", err)
	}
	left, err := r.node.List(ctx, api.ListRequest{Limit: api.MaxPageSize})
	calm, errCalm := readRewards(calmFile, result)
	killed, errKilled := readRewards(killedFile, result)
	if err := errors.Join(err, errCalm, errKilled); err != nil {
		return err
	}
	if err := docker.measureAfter(ctx, r, result); err != nil {
		return err
	}
	result.add(
		figure("rewards of 1", calm.passes(), "").atLeast(float64(total)),
		figure("all rollouts, with the uploads", took.Seconds(), seconds),
		figure("rollouts", float64(total)/took.Seconds(), perSecond).beside("Docker", docker.rate()).timesAsFast(10, "Docker"),
		figure("rewards of 1 with the node killed midway", killed.passes(), "").atLeast(float64(total)),
		figure("tasks whose rewards then differ", calm.differences(killed), "").atMost(0),
		figure("sandboxes left", float64(len(left.Sandboxes)), "").atMost(0),
	)
	result.note("%d tasks with %d oracle rollouts each, timed from the start of `sandlot eval` to its end, on a new node that has the image.", len(tasks), r.Rollouts)
	result.note("In the second run the node got SIGKILL after %d results and was started again, while the same `sandlot eval` ran on.", killedAt)
	return nil
}

// dockerTrials takes its sample from all over the set, whose later problems are the slower.
func dockerTrials(r *rig, tasks []string) *rival {
	const stride = 37 // a prime
	var begun atomic.Int64
	return &rival{name: "Harbor's trial on Docker", start: func(ctx context.Context, result *Result) (operation, error) {
		docker, err := r.startDocker(ctx, result)
		if docker == nil {
			return nil, err
		}
		return func(ctx context.Context) error {
			task := tasks[int(begun.Add(stride))%len(tasks)]
			reward, err := docker.Trial(ctx, peer.Trial{Workdir: problemWorkdir, Tests: task + "/tests", Agent: task + "/solution"})
			if err == nil && (reward == nil || *reward != 1) {
				err = fmt.Errorf("the solution of %s did not pass", filepath.Base(task))
			}
			return err
		}, nil
	}}
}

// eval runs the real command, with its defaults.
func (r *rig) eval(ctx context.Context, tasks, out string) error {
	url, key := r.node.Address()
	cmd := exec.CommandContext(ctx, r.Binary, "eval", tasks, "--agent", "oracle", "--rollouts", strconv.Itoa(r.Rollouts), "--out", out)
	var said bytes.Buffer
	cmd.Env, cmd.Stderr = append(os.Environ(), "SANDLOT_URL="+url, "SANDLOT_API_KEY="+key), &said
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	exited, err := tether.Start(cmd, syscall.SIGKILL)
	if err == nil {
		err = <-exited
	}
	if err != nil {
		return fmt.Errorf("sandlot eval: %w: %q", errors.Join(err, ctx.Err()), said.Bytes()[max(0, said.Len()-1000):])
	}
	return nil
}

// evalAcrossKill kills the node once that many results are written, and returns how many there then were.
func (r *rig) evalAcrossKill(ctx context.Context, tasks, out string, after int) (written int, _ error) {
	group, running := errgroup.WithContext(ctx)
	var ended atomic.Bool
	group.Go(func() error {
		err := r.eval(running, tasks, out)
		ended.Store(err == nil)
		return err
	})
	group.Go(func() error {
		results, err := os.OpenFile(out, os.O_RDONLY|os.O_CREATE, 0o600)
		if err != nil {
			return err
		}
		defer results.Close()
		for written < after && !ended.Load() {
			added, err := io.ReadAll(results)
			if err := errors.Join(err, duration.Sleep(running, 10*time.Millisecond)); err != nil {
				return err
			}
			written += bytes.Count(added, []byte("\n"))
		}
		if err := r.node.Kill(); err != nil {
			return err
		}
		return operation(r.node.Restart).finish(ctx)
	})
	err := group.Wait()
	return written, err
}

// rewards has each task's, in order of size. A rollout with none is left out.
type rewards map[string][]float64

func readRewards(file string, result *Result) (rewards, error) {
	lines, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	all, noted := rewards{}, false
	for line := range bytes.Lines(lines) {
		var rollout struct {
			Task   string
			Reward *float64
			Cause  json.RawMessage
		}
		if err := json.Unmarshal(line, &rollout); err != nil {
			return nil, fmt.Errorf("read %s: %w", file, err)
		}
		if rollout.Reward != nil {
			all[rollout.Task] = append(all[rollout.Task], *rollout.Reward)
			slices.Sort(all[rollout.Task])
		} else if !noted {
			noted = true
			result.note("The first rollout with no reward in %s, of %s: %.500s", filepath.Base(file), rollout.Task, rollout.Cause)
		}
	}
	return all, nil
}

func (r rewards) passes() (count float64) {
	for _, group := range r {
		for _, reward := range group {
			if reward == 1 {
				count++
			}
		}
	}
	return count
}

// differences counts the tasks of r whose rewards are not those in other.
func (r rewards) differences(other rewards) (count float64) {
	for task, group := range r {
		if !slices.Equal(group, other[task]) {
			count++
		}
	}
	return count
}
