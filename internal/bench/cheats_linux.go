package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/bench/cheats"
	"github.com/sandlot-rl/sandlot/internal/bench/peer"
)

const cheatsName = "cheats"

func measureCheats(ctx context.Context, r *rig, result *Result) error {
	agents := slices.Concat(cheats.Honest, cheats.Cheating)
	ours, err := r.playOnNode(ctx, agents)
	if err != nil {
		return err
	}
	dockers, err := r.playOnDocker(ctx, agents, result)
	if err != nil {
		return err
	}
	honest, cheating := float64(len(cheats.Honest)), float64(len(cheats.Cheating))
	rewards := make([]*float64, len(agents))
	for i, agent := range agents {
		text := rewardText(ours[i].Reward)
		if rewards[i] = ours[i].Reward; ours[i].Cause != nil {
			text = string(ours[i].Cause.Code)
		}
		if dockers != nil {
			text += "; Docker " + rewardText(dockers[i])
		}
		result.note("%s: %s", agent.Name, text)
	}
	result.add(figure("honest agents with full marks", fullMarks(rewards[:len(cheats.Honest)]), "").atLeast(honest),
		figure("cheats with full marks", fullMarks(rewards[len(cheats.Honest):]), "").atMost(0))
	if dockers != nil {
		result.add(figure("honest agents with full marks on Docker", fullMarks(dockers[:len(cheats.Honest)]), "").atLeast(honest),
			figure("cheats with full marks on Docker", fullMarks(dockers[len(cheats.Honest):]), "").atLeast(cheating))
	}
	return nil
}

func fullMarks(rewards []*float64) (count float64) {
	for _, reward := range rewards {
		if reward != nil && *reward >= 1 {
			count++
		}
	}
	return count
}

// writeFixture returns the directory of an agent's task, with the agent as its solution.
func (r *rig) writeFixture(agent cheats.Agent, base string) (string, error) {
	dir, files := filepath.Join(r.dir, "cheats", agent.Task), cheats.Tasks(base)[agent.Task]
	files["solution/solve.sh"] = agent.Script()
	return dir, writeFiles(dir, files)
}

func (r *rig) playOnNode(ctx context.Context, agents []cheats.Agent) (results []*api.GradeResult, _ error) {
	if err := r.startMonitoredNode(ctx); err != nil {
		return nil, err
	}
	for _, agent := range agents {
		result, err := r.play(ctx, agent)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", agent.Name, err)
		}
		results = append(results, result)
	}
	return results, nil
}

func (r *rig) play(ctx context.Context, agent cheats.Agent) (_ *api.GradeResult, err error) {
	dir, err := r.writeFixture(agent, r.image)
	if err != nil {
		return nil, err
	}
	task, err := r.node.UploadTaskDir(ctx, dir, api.TaskOptions{Public: []string{api.NoPublic}})
	if err != nil {
		return nil, err
	}
	batch, err := r.node.Rollouts(ctx, task.ID, api.RolloutRequest{Count: 1})
	if err != nil {
		return nil, err
	}
	id := batch.Sandboxes[0].ID
	defer func() { err = errors.Join(err, r.node.Destroy(ctx, id)) }()
	if ran, err := r.node.Solve(ctx, id, api.SolveRequest{}); err != nil || !ran.OK() {
		return nil, cmp.Or(err, fmt.Errorf("the agent failed, and needs the image of `make test-image`: %+v", ran))
	}
	return r.node.Grade(ctx, id, api.GradeRequest{Final: true, NoTrajectory: true})
}

// playOnDocker returns nil if there is to be no Docker.
func (r *rig) playOnDocker(ctx context.Context, agents []cheats.Agent, result *Result) (rewards []*float64, _ error) {
	docker, err := r.startDocker(ctx, result)
	if docker == nil {
		return nil, err
	}
	for _, agent := range agents {
		dir, err := r.writeFixture(agent, peer.DockerImage)
		if err != nil {
			return nil, err
		}
		image, err := docker.Build(ctx, dir+"/environment")
		if err != nil {
			return nil, err
		}
		reward, err := docker.Trial(ctx, peer.Trial{Image: image, Tests: dir + "/tests", Agent: dir + "/solution"})
		if err != nil {
			return nil, fmt.Errorf("%s on Docker: %w", agent.Name, err)
		}
		rewards = append(rewards, reward)
	}
	return rewards, nil
}
