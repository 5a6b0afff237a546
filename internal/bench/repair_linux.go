package bench

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/bench/peer"
	"github.com/sandlot-rl/sandlot/internal/bench/tempnode"
)

const (
	repairName = "repair"
	// repairsAtOnce lets one task's image arrive while another's rollouts run.
	repairsAtOnce = 2
)

// repairRun is all the tasks on one platform, from a store with no image.
type repairRun struct {
	// rewards are by task, then by rollout. Nil is none.
	rewards       [][]*float64
	took          time.Duration
	disk, fetched int64
}

// rollout runs the agent of that number, and grades it.
type rollout func(ctx context.Context, number int) (*float64, error)

func measureRepair(ctx context.Context, r *rig, result *Result) error {
	if r.Image == "" {
		result.note("Not measured: it needs --image.")
		return nil
	}
	var tasks []repairTask
	for i, p := range firstTasks(projects, r.Tasks) {
		tasks = append(tasks, repairTask{p, filepath.Join(r.dir, repairName, p.name)})
		if err := tasks[i].write(ctx); err != nil {
			return err
		}
	}
	registry, err := r.startShelf(ctx, r.dataDir())
	if err != nil {
		return err
	}
	base, own, err := r.stockRepairImages(ctx, registry, tasks)
	if err != nil {
		return err
	}
	var ours, dockers repairRun
	if _, err := r.onColdNodes(ctx, registry, 1, func(node *tempnode.Node) (err error) {
		ours, err = r.runRepairs(ctx, registry, node.DataDir(), tasks, func(ctx context.Context, t repairTask) (rollout, error) { return r.setUpOnNode(ctx, node, t) })
		return err
	}); err != nil {
		return err
	}
	if r.wantsPeers() {
		if dockers, err = r.repairOnDocker(ctx, registry, tasks, result); err != nil {
			return err
		}
	}
	result.add(figure("the smallest image", float64(base+slices.Min(own))/1e6, "MB").atLeast(1000))
	compareRepairs(tasks, ours, dockers, result)
	result.note("%d tasks with %d rollouts each, %d tasks at once, from an empty store and docker-registry at 100 MB/s. The disk is the whole data directory afterwards.",
		len(tasks), r.Rollouts, repairsAtOnce)
	result.note("The images share a base layer of %d MB. Each has an environment's layer and a repository's of its own, of %d to %d MB together.",
		base/1e6, slices.Min(own)/1e6, slices.Max(own)/1e6)
	return nil
}

func compareRepairs(tasks []repairTask, ours, dockers repairRun, result *Result) {
	var passes, unexpected, unlike float64
	for i, t := range tasks {
		for number, reward := range ours.rewards[i] {
			a, got := attempts[number%len(attempts)], rewardText(reward)
			if got == "1" {
				passes++
			}
			if got != rewardText(&a.reward) {
				unexpected++
				result.note("In %s, the agent that %s got %s.", t.name, a.name, got)
			}
			if dockers.rewards != nil && got != rewardText(dockers.rewards[i][number]) {
				unlike++
				result.note("In %s, the agent that %s got %s here and %s on Docker.", t.name, a.name, got, rewardText(dockers.rewards[i][number]))
			}
		}
	}
	same := figure("rewards that differ from Docker's", unlike, "").atMost(0)
	if dockers.rewards == nil {
		same.Verdict = Unjudged
	}
	result.add(
		figure("rewards of 1", passes, ""), figure("rewards that the agent did not earn, or was denied", unexpected, "").atMost(0), same,
		figure("all rollouts, with the pulls", ours.took.Seconds(), seconds).beside("Docker", dockers.took.Seconds()),
		figure("disk", float64(ours.disk)/1e6, megabytes).beside("Docker", float64(dockers.disk)/1e6),
		figure("fetched", float64(ours.fetched)/1e6, megabytes).beside("Docker", float64(dockers.fetched)/1e6),
	)
}

func rewardText(reward *float64) string {
	if reward == nil {
		return "no reward"
	}
	return fmt.Sprint(*reward)
}

// runRepairs is the loop that both platforms get: set a task up, then run its rollouts side by side.
func (r *rig) runRepairs(ctx context.Context, registry shelf, dataDir string, tasks []repairTask, setUp func(context.Context, repairTask) (rollout, error)) (repairRun, error) {
	run := repairRun{rewards: make([][]*float64, len(tasks))}
	began, before := time.Now(), registry.Served()
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(repairsAtOnce)
	for i, t := range tasks {
		run.rewards[i] = make([]*float64, r.Rollouts)
		group.Go(func() error {
			roll, err := setUp(ctx, t)
			if err != nil {
				return fmt.Errorf("set %s up: %w", t.name, err)
			}
			var rollouts errgroup.Group
			for number := range r.Rollouts {
				rollouts.Go(func() (err error) {
					if run.rewards[i][number], err = roll(ctx, number); err != nil {
						return fmt.Errorf("rollout %d of %s: %w", number, t.name, err)
					}
					return nil
				})
			}
			return rollouts.Wait()
		})
	}
	if err := group.Wait(); err != nil {
		return run, err
	}
	run.took, run.fetched = time.Since(began), registry.Served()-before
	sizes, err := bytesByInode(dataDir)
	for _, size := range sizes {
		run.disk += size
	}
	return run, err
}

// setUpOnNode makes a trainer's calls: upload, rollouts and grade.
func (r *rig) setUpOnNode(ctx context.Context, node *tempnode.Node, t repairTask) (rollout, error) {
	task, err := node.UploadTaskDir(ctx, filepath.Join(t.dir, "task"), api.TaskOptions{Name: t.name})
	if err != nil {
		return nil, err
	}
	batch, err := node.Rollouts(ctx, task.ID, api.RolloutRequest{Count: r.Rollouts})
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context, number int) (_ *float64, err error) {
		id := batch.Sandboxes[number].ID
		defer func() { err = errors.Join(err, node.Destroy(ctx, id)) }()
		for _, name := range [...]string{"right", "solve.sh"} {
			file, err := os.Open(filepath.Join(t.agentDir(number), name))
			if err != nil {
				return nil, err
			}
			defer file.Close()
			if err := node.WriteFile(ctx, id, "/solution/"+name, file, api.FileOptions{}); err != nil {
				return nil, err
			}
		}
		if _, err := node.Exec(ctx, id, api.ExecRequest{Command: "bash /solution/solve.sh", TimeoutSeconds: operationLimit.Seconds()}); err != nil {
			return nil, err
		}
		graded, err := node.Grade(ctx, id, api.GradeRequest{Final: true})
		if err != nil {
			return nil, err
		} else if graded.Cause != nil {
			return nil, graded.Cause
		}
		return graded.Reward, nil
	}, nil
}

func (r *rig) repairOnDocker(ctx context.Context, registry shelf, tasks []repairTask, result *Result) (run repairRun, _ error) {
	err := r.onColdDocker(ctx, registry, func(engine *peer.Docker, host string) (err error) {
		result.note("Docker is %s: a private engine that pulls the same images, and runs Harbor's trial with the same memory and CPU limits.", engine.Version)
		run, err = r.runRepairs(ctx, registry, engine.DataDir(), tasks, func(ctx context.Context, t repairTask) (rollout, error) {
			image := host + "/" + repairImage(t.name)
			return func(ctx context.Context, number int) (*float64, error) {
				return engine.Trial(ctx, peer.Trial{Image: image, Workdir: repairWorkdir, Tests: filepath.Join(t.dir, "task/tests"), Agent: t.agentDir(number)})
			}, engine.Pull(ctx, image)
		})
		return err
	})
	if err != nil {
		err = excuseAbsence(err, result)
	}
	return run, err
}
