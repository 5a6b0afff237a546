package scope

import (
	"context"
	"strconv"
	"sync"

	"golang.org/x/sync/singleflight"

	"github.com/sandlot-rl/sandlot/api"
)

// TaskSet is the tasks that a Scope may roll out. Their files and variables stay with it, and never cross a Channel.
type TaskSet struct {
	Dirs      []string
	Options   api.TaskOptions
	Variables map[string]string
}

type tasks struct {
	TaskSet
	uploading singleflight.Group
	uploaded  sync.Map // *api.Task by index
}

// UseTasks must come before any other call.
func (s *Scope) UseTasks(set TaskSet) { s.tasks.TaskSet = set }

// Task sets the task at an index up, unless that has been done.
func (s *Scope) Task(ctx context.Context, index int) (*api.Task, error) {
	if index < 0 || index >= len(s.tasks.Dirs) {
		return nil, api.Errorf(api.CodeTaskNotFound, "this environment has no task %d", index)
	}
	if task, found := s.tasks.uploaded.Load(index); found {
		return task.(*api.Task), nil
	}
	select {
	case upload := <-s.tasks.uploading.DoChan(strconv.Itoa(index), func() (any, error) { return s.upload(index) }):
		if upload.Err != nil {
			return nil, naming(s.tasks.Dirs[index], upload.Err)
		}
		return upload.Val.(*api.Task), nil
	case <-ctx.Done():
		return nil, api.Errorf(api.CodeCancelled, "%w", ctx.Err())
	}
}

// upload goes on if the caller that began it leaves, as others may be waiting.
func (s *Scope) upload(index int) (*api.Task, error) {
	task, err := s.node.UploadTaskDir(s.alive, s.tasks.Dirs[index], s.tasks.Options)
	if err != nil {
		return nil, err
	}
	if name := task.MissingVariable(s.tasks.Variables); name != "" {
		return nil, api.Errorf(api.CodeInvalidRequest, "it reads the host variable %.64q: allow that in params.allow_env", name)
	}
	s.tasks.uploaded.Store(index, task)
	return task, nil
}

// naming puts the name in the detail, which is all of an error's text that crosses a Channel.
func naming(name string, err error) error {
	named := *typed(err)
	named.Detail = name + ": " + named.Detail
	return &named
}

// Rollout makes a sandbox of the task at an index, which lasts until it is destroyed.
func (s *Scope) Rollout(ctx context.Context, index int) (string, error) {
	box, err := s.rollout(ctx, index)
	if api.CodeOf(err) == api.CodeTaskNotFound { // it was deleted, or has expired
		s.tasks.uploaded.Delete(index)
		box, err = s.rollout(ctx, index)
	}
	if err != nil {
		return "", err
	}
	// The scope's TTL might have run out during a health check. If this fails, the next renewal sets it.
	_, _ = s.node.SetTTL(s.alive, box, api.TTLRequest{TTLSeconds: s.template.TTLSeconds})
	return s.keep(ctx, box)
}

func (s *Scope) rollout(ctx context.Context, index int) (id string, _ error) {
	task, err := s.Task(ctx, index)
	if err != nil {
		return "", err
	}
	err = s.job.within(ctx, func() error {
		made, err := s.node.Rollouts(ctx, task.ID, api.RolloutRequest{
			Count: 1, Job: s.template.Job, Labels: s.template.Labels, Runtime: s.template.Runtime, Variables: s.tasks.Variables,
		})
		if err == nil {
			id = made.Sandboxes[0].ID
		}
		return err
	})
	return id, err
}

// Grade scores one of the scope's rollouts, whose episode is over. The result has no verifier's run and no trajectory.
func (s *Scope) Grade(ctx context.Context, id string) (*api.GradeResult, error) {
	if !s.owns(id) {
		return nil, errNotOwned(id)
	}
	result, err := s.node.Grade(ctx, id, api.GradeRequest{Variables: s.tasks.Variables, Final: true, NoTrajectory: true})
	if err == nil {
		result.Verifier = nil
	}
	return result, err
}
