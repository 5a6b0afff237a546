package node

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/singleflight"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/catalog"
	"github.com/sandlot-rl/sandlot/internal/service"
	"github.com/sandlot-rl/sandlot/internal/task"
	"github.com/sandlot-rl/sandlot/internal/task/protect"
	"github.com/sandlot-rl/sandlot/internal/task/verdict"
)

// taskKeeper is what a node holds for its tasks.
type taskKeeper struct {
	*task.Store
	setups       flights                      // by task
	repositories *lru.Cache[string, []string] // by layer
	surveys      *lru.Cache[string, *protect.Survey]
	surveying    singleflight.Group

	// sharing makes a change to a task and to its entry in the catalog one step.
	sharing sync.RWMutex

	starting sync.Mutex
	watcher  *verdict.Watcher // nil until the first grading
}

func (k *taskKeeper) open(dir string) (err error) {
	k.setups.byKey = map[string]*flight{}
	k.repositories, _ = lru.New[string, []string](4096) // the sizes are valid
	k.surveys, _ = lru.New[string, *protect.Survey](256)
	k.Store, err = task.Open(dir)
	return err
}

// survey reads an image once, also for a whole group that is graded at the same time.
func (k *taskKeeper) survey(key string, image []string, setting protect.Setting) (*protect.Survey, error) {
	found, err, _ := k.surveying.Do(key, func() (_ any, err error) {
		survey, known := k.surveys.Get(key)
		if !known {
			if survey, err = protect.NewSurvey(image, setting); err == nil {
				k.surveys.Add(key, survey)
			}
		}
		return survey, err
	})
	return found.(*protect.Survey), err
}

func (k *taskKeeper) guard(guest int, find func(path string) (int, error)) (_ *verdict.Guard, err error) {
	k.starting.Lock()
	defer k.starting.Unlock()
	if k.watcher == nil {
		if k.watcher, err = verdict.Start(); err != nil {
			return nil, err
		}
	}
	return k.watcher.Guard(guest, find)
}

func (k *taskKeeper) close() {
	if k.watcher != nil {
		k.watcher.Close()
	}
}

// within runs work that Close must wait for and cut short. The calls that it makes are no repeats of ctx's.
func (n *Node) within(ctx context.Context, work func(context.Context) error) error {
	if err := n.enter(); err != nil {
		return err
	}
	defer n.busy.Done()
	ctx, cancel := context.WithCancel(api.WithIdempotencyKey(ctx, ""))
	defer cancel()
	defer context.AfterFunc(n.closing, cancel)()
	err := work(ctx)
	if err != nil && n.closing.Err() != nil {
		return errClosed
	}
	return err
}

func (n *Node) findTask(ctx context.Context, id string) (*task.Record, error) {
	return n.currentTask(ctx, id, service.BuildScopeOf(ctx).Project)
}

// UploadTask stores a task and sets it up. A repeat has the same result, with a key or without.
func (n *Node) UploadTask(ctx context.Context, r io.Reader, opts api.TaskOptions) (view *api.Task, err error) {
	ctx, op := n.begin(ctx, "upload_task", nil)
	defer op.end(&err)
	if n.runtime == nil {
		return nil, unsupported(api.RuntimeDocker, "snapshots, which tasks need")
	}
	if !slices.Equal(opts.Public, []string{api.NoPublic}) {
		if err := checkNetwork(&api.Network{Allow: opts.Public}); err != nil {
			return nil, err
		}
	}
	draft, err := n.tasks.Read(r, service.BuildScopeOf(ctx).Project, opts)
	if err != nil {
		return nil, err
	}
	defer draft.Close()
	c, err := callOf(ctx, "upload task", draft.Record.ID)
	if err := firstError(err, checkSpec(&draft.Record.Spec)); err != nil {
		return nil, err
	} else if err := n.holdKey(ctx, c); err != nil {
		return nil, err
	}
	err = n.withSetupLock(ctx, draft.Record.ID, func(ctx context.Context) (err error) {
		if stored, err := n.currentTask(ctx, draft.Record.ID, ""); err == nil {
			draft.Record.CreatedAt, draft.Record.Setup = stored.CreatedAt, stored.Setup
		}
		if draft.Record.Setup, err = n.setUp(ctx, draft.Record, draft.Files); err != nil {
			return err
		}
		return n.storeTask(entryOfTask(draft.Record), func() error { return n.tasks.Commit(draft) })
	})
	if err != nil {
		return nil, err
	}
	return draft.Record.View(), nil
}

func (n *Node) withSetupLock(ctx context.Context, id string, work func(context.Context) error) error {
	return n.within(ctx, func(ctx context.Context) error {
		end, err := n.tasks.setups.begin(ctx, call(digest(id)+digest()))
		if err != nil {
			return err
		}
		defer end()
		return work(ctx)
	})
}

// checkSpec finds at once what a create or a command would refuse later.
func checkSpec(spec *task.Spec) error {
	errs := []error{
		checkSettings(spec.SolutionEnv, spec.Agent.User, ""), checkSettings(spec.Verifier.Env, spec.Verifier.User, ""),
		checkNetwork(&api.Network{Allow: spec.Agent.Allow}), checkNetwork(&api.Network{Allow: spec.Verifier.Allow}),
	}
	for _, env := range [...]*task.Environment{&spec.Environment, cmp.Or(spec.Separate, &spec.Environment)} {
		errs = append(errs, checkSettings(env.Env, "", env.Workdir), checkNetwork(&api.Network{Allow: env.Allow}))
	}
	if err := firstError(errs...); err != nil {
		return api.Errorf(api.CodeInvalidTask, "task.toml: %v", err)
	}
	return nil
}

// GetTask returns a stored task.
func (n *Node) GetTask(ctx context.Context, id string) (*api.Task, error) {
	r, err := n.findTask(ctx, id)
	if err != nil {
		return nil, err
	}
	return r.View(), nil
}

// ListTasks returns every task.
func (n *Node) ListTasks(ctx context.Context) (*api.TaskList, error) {
	return n.tasks.List(service.BuildScopeOf(ctx).Project)
}

// DeleteTask also removes the images that were made for it, unless they are in use.
func (n *Node) DeleteTask(ctx context.Context, id string) error {
	return n.withSetupLock(ctx, id, func(ctx context.Context) error {
		r, err := n.findTask(ctx, id)
		if api.CodeOf(err) == api.CodeTaskNotFound {
			return nil
		} else if err != nil {
			return err
		}
		for _, name := range r.Setup.Made {
			_ = n.images.Remove(name) // else the store evicts it in its time
		}
		return n.storeTask(catalog.Entry{Key: entryOfTask(r).Key, Gone: true}, func() error { return n.tasks.Delete(r) })
	})
}

func (n *Node) expireTasks() error {
	since := time.Now().Add(-api.TaskRetentionSeconds * time.Second)
	return n.tasks.Each(since, func(r *task.Record) error {
		if n.taskMayBeWanted(r.ID, since) {
			return nil
		}
		if err := n.DeleteTask(context.Background(), r.ID); !errors.Is(err, errClosed) {
			return err
		}
		return nil
	})
}

// CheckTask tries a task, and searches its image.
func (n *Node) CheckTask(ctx context.Context, id string, req api.TaskCheckRequest) (*api.TaskCheck, error) {
	if err := checkRange("repeats", req.Repeats, 2, api.MaxCheckRepeats); err != nil {
		return nil, err
	}
	return repeatable(ctx, n, "check "+id, hidingVariables(req, req.Variables), func(call) (check *api.TaskCheck, err error) {
		err = n.within(ctx, func(ctx context.Context) error {
			r, lease, err := n.leaseTask(ctx, id, func(s task.Setup) task.Image { return s.Image })
			if err != nil {
				return err
			}
			defer lease.Release()
			began := time.Now()
			leaks, err := r.FindLeaks(ctx, lease.Dirs(), lease.OwnDirs())
			if err != nil {
				return lease.Explain(err, began)
			}
			check, err = task.Check(ctx, n, r, req, leaks)
			return err
		})
		return check, err
	})
}

// hidingVariables is a request as callOf should see it: with its variables as secrets.
func hidingVariables(req any, variables map[string]string) any {
	return struct {
		Request any
		Secrets map[string]string `json:"secrets,omitempty"`
	}{req, variables}
}
