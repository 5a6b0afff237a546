package node

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/catalog"
	"github.com/sandlot-rl/sandlot/internal/control/link"
	"github.com/sandlot-rl/sandlot/internal/task"
)

// Only nodes call these. The entry of a task has the digest of its setup.
const (
	holdsTaskRoute link.Route[catalog.Entry, bool] = "holds-task"
	taskStream     link.Stream[string]             = "task"
)

// taskUseStep is how seldom a task's use is told to the cluster.
const taskUseStep = 24 * time.Hour

func (n *Node) offerTasks(s *link.Server) {
	holdsTaskRoute.Handle(s, func(_ context.Context, e catalog.Entry) (*bool, error) { return new(n.holdsTask(e)), nil })
	taskStream.Handle(s, func(_ context.Context, id string, _ io.Reader, out io.Writer) error {
		r, err := n.tasks.Get(id, "")
		if err != nil {
			return err
		}
		return n.tasks.Send(r, out)
	})
}

func (n *Node) holdsTask(e catalog.Entry) bool {
	r, err := n.tasks.Get(e.Name, "")
	return err == nil && r.Setup.Digest() == e.ID
}

func entryOfTask(r *task.Record) catalog.Entry {
	return catalog.Entry{Key: catalog.Key{Kind: catalog.Task, Name: r.ID}, ID: r.Setup.Digest()}
}

// storeTask makes a change to the task store, and then e the cluster's word on it.
func (n *Node) storeTask(e catalog.Entry, change func() error) error {
	n.tasks.sharing.Lock()
	defer n.tasks.sharing.Unlock()
	if err := change(); err != nil {
		return err
	}
	if old := n.cluster.catalog.Get(catalog.Task, e.Name); old.Stands() && old.ID == e.ID {
		return n.shareTaskUse(e.Name)
	}
	return n.cluster.catalog.Set(e)
}

func (n *Node) taskLastWanted(id string) time.Time {
	return time.Unix(0, max(n.cluster.catalog.Get(catalog.Task, id).Stamp, n.cluster.catalog.Get(catalog.TaskUse, id).Stamp))
}

// shareTaskUse keeps the nodes that run no rollout of a task from expiring it.
func (n *Node) shareTaskUse(id string) error {
	if time.Since(n.taskLastWanted(id)) < taskUseStep {
		return nil
	}
	return n.cluster.catalog.Set(catalog.Entry{Key: catalog.Key{Kind: catalog.TaskUse, Name: id}})
}

// taskMayBeWanted reports whether another node may have used a task since a time.
func (n *Node) taskMayBeWanted(id string, since time.Time) bool {
	return n.cluster.catalog.Get(catalog.Task, id).Stands() && (!n.cluster.heard.Load() || n.taskLastWanted(id).Add(taskUseStep).After(since))
}

// currentTask finds a project's task, or with no project any. It first copies one that is missing or out of date.
func (n *Node) currentTask(ctx context.Context, id, project string) (*task.Record, error) {
	for {
		n.tasks.sharing.RLock()
		e := n.cluster.catalog.Get(catalog.Task, id)
		current := !e.Stands() || n.holdsTask(e)
		n.tasks.sharing.RUnlock()
		if current {
			return n.tasks.Get(id, project)
		}
		err := n.within(ctx, func(ctx context.Context) error { return n.copyTask(ctx, e) })
		if err != nil && n.cluster.catalog.Get(catalog.Task, id) == e {
			return nil, err
		}
	}
}

func (n *Node) copyTask(ctx context.Context, e catalog.Entry) error {
	end, err := n.tasks.setups.begin(ctx, call(digest("copy "+e.Name)+digest()))
	if err != nil {
		return err
	}
	defer end()
	if n.holdsTask(e) {
		return nil
	}
	err = n.fromHolder(ctx, func(ctx context.Context, peer *link.Peer) (*bool, error) {
		return holdsTaskRoute.Call(ctx, peer, e)
	}, func(ctx context.Context, peer *link.Peer) error {
		stream, err := taskStream.Open(ctx, peer, e.Name, nil)
		if err != nil {
			return err
		}
		defer stream.Close()
		draft, err := n.tasks.Receive(e.Name, stream)
		if err != nil {
			return err
		}
		defer draft.Close()
		n.tasks.sharing.Lock()
		defer n.tasks.sharing.Unlock()
		if n.cluster.catalog.Get(catalog.Task, e.Name) != e || draft.Record.Setup.Digest() != e.ID {
			return api.Errorf(api.CodeUnavailable, "it was deleted or set up again meanwhile")
		}
		return n.tasks.Commit(draft)
	})
	if err != nil {
		return fmt.Errorf("task %s: %w", e.Name, err)
	}
	return nil
}

// keepTask also fetches the images that were made for it.
func (n *Node) keepTask(ctx context.Context, id string) error {
	r, err := n.currentTask(ctx, id, "")
	for i := 0; err == nil && i < len(r.Setup.Made); i++ {
		err = n.images.Secure(ctx, r.Setup.Made[i])
	}
	if api.CodeOf(err) == api.CodeTaskNotFound {
		return nil
	}
	return err
}

func (n *Node) dropDeletedTasks(changes []catalog.Entry) (errs error) {
	n.tasks.sharing.Lock()
	defer n.tasks.sharing.Unlock()
	for _, e := range changes {
		if e.Kind != catalog.Task || !n.cluster.catalog.Get(catalog.Task, e.Name).Gone {
			continue
		}
		if r, err := n.tasks.Get(e.Name, ""); err == nil {
			errs = errors.Join(errs, n.tasks.Delete(r))
		}
	}
	return errs
}

// shareOwnTasks gives the cluster the tasks that it knows nothing of, as from before the node joined.
func (n *Node) shareOwnTasks() error {
	n.tasks.sharing.Lock()
	defer n.tasks.sharing.Unlock()
	var entries []catalog.Entry
	if err := n.tasks.Each(time.Now().AddDate(100, 0, 0), func(r *task.Record) error {
		if n.cluster.catalog.Get(catalog.Task, r.ID).Stamp == 0 {
			entries = append(entries, entryOfTask(r))
		}
		return nil
	}); err != nil {
		return err
	}
	return n.cluster.catalog.Set(entries...)
}

func (n *Node) planRollouts(ctx context.Context, id string) (*api.CreateRequest, error) {
	r, err := n.findTask(ctx, id)
	if err != nil {
		return nil, err
	}
	plan := sizeFor(&r.Spec.Environment)
	plan.Image = r.Setup.Image.Name
	return &plan, nil
}
