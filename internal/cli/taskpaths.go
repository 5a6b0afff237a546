package cli

import (
	"context"
	"errors"
	"fmt"
	"os"

	"golang.org/x/sync/errgroup"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/client"
	"github.com/sandlot-rl/sandlot/internal/task/taskdir"
)

const tasksAtOnce = 4

// expandTasks puts its tasks in the place of each directory.
func expandTasks(args []string) (paths []string, err error) {
	for _, arg := range args {
		found := []string{arg}
		if info, errStat := os.Stat(arg); errStat == nil && info.IsDir() {
			if found, err = taskdir.Find(arg); err != nil {
				return nil, err
			}
		}
		paths = append(paths, found...)
	}
	return paths, nil
}

// forEachTask goes on past a failure, and returns the other results in order.
func forEachTask[T any](ctx context.Context, paths []string, work func(path string, progress *countBar) (*T, error)) ([]T, error) {
	results, failures := make([]*T, len(paths)), make([]error, len(paths))
	progress := newCountBar("tasks", len(paths))
	defer progress.clear()
	var calls errgroup.Group
	calls.SetLimit(tasksAtOnce)
	for i, path := range paths {
		calls.Go(func() error {
			if ctx.Err() != nil {
				return ctx.Err()
			}
			if results[i], failures[i] = work(path, progress); failures[i] != nil {
				failures[i] = fmt.Errorf("%s: %w", path, failures[i])
			}
			progress.add(1)
			return nil
		})
	}
	interrupted := calls.Wait()
	done := []T{}
	for _, result := range results {
		if result != nil {
			done = append(done, *result)
		}
	}
	return done, errors.Join(append(failures, interrupted)...)
}

// uploadTask takes a directory or a tar.
func uploadTask(ctx context.Context, c *client.Client, path string, opts api.TaskOptions, progress *countBar) (task *api.Task, err error) {
	if info, errStat := os.Stat(path); errStat == nil && info.IsDir() {
		task, err = c.UploadTaskDir(ctx, path, opts)
	} else {
		archive, errOpen := openInput(ctx, path)
		if errOpen != nil {
			return nil, errOpen
		}
		defer archive.Close()
		task, err = c.UploadTask(ctx, archive, opts)
	}
	if err != nil {
		return nil, err
	}
	for _, warning := range task.Warnings {
		progress.warn("%s: %s", path, warning)
	}
	return task, nil
}
