package e2b

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"time"

	"github.com/sandlot-rl/sandlot/api"
)

type memoryOption struct {
	Memory *bool `json:"memory"`
}

// turns has, by a sandbox's ID, a channel that closes when the pause or connect under way has ended.
type turns struct{ sync.Map }

// inTurn keeps other pauses and connects from coming between the reading of the sandbox's state and the work.
func (c *call) inTurn(work func(*api.Sandbox) error) error {
	id, mine := c.r.PathValue("id"), make(chan struct{})
	for {
		other, taken := c.turns.LoadOrStore(id, mine)
		if !taken {
			break
		}
		select {
		case <-other.(chan struct{}):
		case <-c.ctx.Done():
			return c.ctx.Err()
		}
	}
	defer close(mine)
	defer c.turns.Delete(id)
	box, err := c.sandbox()
	if err != nil {
		return err
	}
	return work(box)
}

func (c *call) pause() error {
	var req memoryOption
	if err := c.decode(&req); err != nil {
		return err
	}
	return c.inTurn(func(box *api.Sandbox) error {
		if box.State != api.StateRunning {
			return refuse(http.StatusConflict, "sandbox %s is already paused", box.ID)
		}
		if isFalse(req.Memory) {
			if err := c.reboot(box.ID); err != nil {
				return err
			}
		}
		_, err := c.svc.Pause(c.ctx, box.ID, api.PauseRequest{StopTTL: true})
		return c.acknowledge(err)
	})
}

// reboot leaves a sandbox running, with its files and none of its processes.
func (c *call) reboot(id string) error {
	const outlivesTheReset = 3600 // and ends what a crash leaves
	snap, err := c.svc.CreateSnapshot(c.ctx, id, api.SnapshotRequest{TTLSeconds: outlivesTheReset})
	if err != nil {
		return err
	}
	_, err = c.svc.Reset(c.ctx, id, api.ResetRequest{Snapshot: snap.ID})
	return errors.Join(err, c.svc.DeleteSnapshot(context.WithoutCancel(c.ctx), snap.ID))
}

type connectRequest struct {
	memoryOption
	Timeout *int64 `json:"timeout"`
}

func (c *call) connect() error {
	var req connectRequest
	if err := c.decode(&req); err != nil {
		return err
	}
	return c.inTurn(func(box *api.Sandbox) error { return c.enter(box, req) })
}

// resume is the route that connect has replaced.
func (c *call) resume() error {
	var req struct {
		connectRequest
		AutoPause bool `json:"autoPause"`
	}
	if err := c.decode(&req); err != nil {
		return err
	}
	return c.inTurn(func(box *api.Sandbox) error {
		if box.State == api.StateRunning {
			return refuse(http.StatusConflict, "sandbox %s is already running", box.ID)
		} else if req.AutoPause && box.OnTTL == "" {
			return unsupported("turning autoPause on after a create")
		}
		return c.enter(box, req.connectRequest)
	})
}

// enter gives a paused sandbox the timeout, and a running one at least that.
func (c *call) enter(box *api.Sandbox, req connectRequest) error {
	seconds, err := timeoutOr(req.Timeout, defaultTimeoutSeconds, 0)
	if err != nil {
		return err
	}
	paused := box.State != api.StateRunning
	if seconds > 0 && (paused || time.Until(box.ExpiresAt).Seconds() < seconds) {
		if _, err := c.svc.SetTTL(c.ctx, box.ID, api.TTLRequest{TTLSeconds: seconds}); err != nil {
			return err
		}
	}
	switch {
	case !paused:
		return c.reply(http.StatusOK, c.handleOf(box))
	case isFalse(req.Memory) || box.PausedBy == "ttl" && hasFlag(box, labelForgetsMemory):
		err = c.reboot(box.ID)
	default:
		_, err = c.svc.Resume(c.ctx, box.ID)
	}
	if err != nil {
		return err
	}
	return c.reply(http.StatusCreated, c.handleOf(box))
}
