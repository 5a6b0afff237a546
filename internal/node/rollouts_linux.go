package node

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"

	"github.com/sandlot-rl/sandlot/api"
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

var logDirs = func() []byte {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, name := range [...]string{"agent/", "artifacts/", "verifier/"} {
		_ = w.WriteHeader(&tar.Header{Name: name, Typeflag: tar.TypeDir, Mode: 0o777}) // to memory
	}
	_ = w.Close()
	return archive.Bytes()
}()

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
