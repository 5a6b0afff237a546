package e2b

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sandlot-rl/sandlot/api"
)

const (
	readyLimit = 10 * time.Minute
	// helperTTL ends a sandbox that a crash has left half made.
	helperTTL   = readyLimit + 5*time.Minute
	startExecID = "e2b-start"
)

var errReady = errors.New("ready")

// runStartup returns once the ready command has succeeded, and leaves the start command running.
func (c *call) runStartup(box *api.Sandbox, s startup, started bool, output func(string)) error {
	begin := func(command []byte, execID string) (*api.Process, error) {
		return c.start(box.ID, api.ProcessRequest{
			Argv: []string{"/bin/bash", "-l", "-c", string(command)}, Env: sandboxVariables(box), User: s.User, ExecID: execID, Login: true,
		})
	}
	if len(s.Start) > 0 && !started {
		if _, err := begin(s.Start, startExecID); err != nil {
			return fmt.Errorf("run the start command: %w", err)
		}
	}
	ctx, cancel := context.WithTimeoutCause(c.ctx, readyLimit, api.Errorf(api.CodeBuildFailed, "the ready command did not succeed within %v", readyLimit))
	defer cancel()
	both, ctx := errgroup.WithContext(ctx)
	if len(s.Start) > 0 {
		both.Go(func() error {
			failure, err := c.await(ctx, box.ID, startExecID, output)
			if failure != "" {
				return api.Errorf(api.CodeBuildFailed, "the start command failed: %s", failure)
			}
			return cmp.Or(context.Cause(ctx), err)
		})
	}
	both.Go(func() error {
		const firstPause, longestPause = 20 * time.Millisecond, time.Second
		for pause := firstPause; ; pause = min(2*pause, longestPause) {
			process, err := begin(s.Ready, "")
			if err != nil {
				return fmt.Errorf("run the ready command: %w", err)
			}
			if failure, err := c.await(ctx, box.ID, process.ExecID, output); failure == "" {
				return cmp.Or(context.Cause(ctx), err, errReady)
			}
			select {
			case <-ctx.Done():
				return context.Cause(ctx)
			case <-time.After(pause):
			}
		}
	})
	if err := both.Wait(); !errors.Is(err, errReady) {
		return err
	}
	return nil
}

// await says how a process failed, if it did.
func (c *call) await(ctx context.Context, sandboxID, execID string, output func(string)) (failure string, _ error) {
	const tailBytes = 1024
	var tail string
	result, err := c.svc.Attach(ctx, sandboxID, execID, 0, func(event api.ExecEvent) error {
		output(event.Data)
		tail += event.Data
		tail = tail[max(0, len(tail)-tailBytes):]
		return nil
	})
	if err != nil || result.OK() {
		return "", err
	} else if err := result.Disturbance(); err != nil {
		return "", err
	}
	return strings.TrimSpace(endOf(result).Error + "\n" + tail), nil
}

// startAnew starts a template's processes in a new sandbox, whose timeout counts from then. A failure destroys it.
func (c *call) startAnew(box *api.Sandbox, snap *api.Snapshot, ttlSeconds float64) error {
	list, err := c.svc.ListProcesses(c.ctx, box.ID)
	if err == nil {
		_, err = c.svc.SetTTL(c.ctx, box.ID, api.TTLRequest{TTLSeconds: helperTTL.Seconds()})
	}
	if err == nil {
		isRepeat := slices.ContainsFunc(list.Processes, func(p api.Process) bool { return p.ExecID == startExecID })
		err = c.runStartup(box, recipeOf(snap).Startup, isRepeat, func(string) {})
	}
	if err == nil {
		_, err = c.svc.SetTTL(c.ctx, box.ID, api.TTLRequest{TTLSeconds: ttlSeconds})
	}
	if err != nil {
		return errors.Join(err, c.svc.Destroy(context.WithoutCancel(c.ctx), box.ID))
	}
	return nil
}
