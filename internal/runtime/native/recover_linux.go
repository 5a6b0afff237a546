package native

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/sandlot-rl/sandlot/internal/runtime/native/cgroup"
)

// adoptLimit is how long a guest that is alive may take to answer a new node.
const adoptLimit = 20 * time.Second

// Recover adopts the boxes of an earlier run, destroys all else that it left, and starts the pool.
// It returns the boxes by name, without those whose guest has died.
func (r *Runtime) Recover(ctx context.Context, states []State) (map[string]*Box, error) {
	var mu sync.Mutex
	adopted := map[string]*Box{}
	err := forEach(states, func(state State) error {
		b, err := r.adopt(ctx, state)
		if b != nil {
			mu.Lock()
			defer mu.Unlock()
			adopted[state.Name] = b
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	// What will not go now is no reason to stay down: the next sweep tries again.
	r.reclaimed, err = r.Sweep()
	if err := errors.Join(err, r.roots.prune(true)); err != nil {
		r.cfg.Logger.Error("could not reclaim all that an earlier run left", "error", err)
	}
	r.startBackground()
	return adopted, nil
}

// Reclaimed returns how many leftovers Recover found, counted as by Sweep.
func (r *Runtime) Reclaimed() int { return r.reclaimed }

// adopt returns no box and no error for a sandbox that is dead or does not answer.
func (r *Runtime) adopt(ctx context.Context, state State) (*Box, error) {
	if state.Root == nil || state.IDRange < 0 && !state.GVisor && !r.rootless || state.IDRange >= rangeCount {
		return nil, fmt.Errorf("the record of box %q is damaged", state.Name)
	}
	b := r.newBox(state.Root.Group(state.Name))
	var err error
	if b.guest, err = findGuest(b.group); b.guest == nil {
		return nil, err
	}
	limited, cancel := context.WithTimeout(ctx, adoptLimit)
	defer cancel()
	// A frozen runsc could not answer. The node freezes it again.
	if b.gvisor, b.maySwap = state.GVisor, state.Frozen; state.Frozen && !b.gvisor {
		err = b.Freeze(limited)
	} else {
		err = b.Thaw()
	}
	if err != nil {
		r.cfg.Logger.Warn("could not confirm whether a box is frozen", "box", state.Name, "error", err)
	}
	if err := b.connect(limited, 0); err != nil {
		if b.session != nil {
			b.session.Close()
		}
		b.guest.close()
		r.cfg.Logger.Warn("a guest did not answer", "box", state.Name, "error", err)
		return nil, ctx.Err()
	}
	b.ids, b.diskID = idRange(state.IDRange), state.Disk
	b.networked.Store(state.Network)
	b.trafficBefore, b.cpus = state.TrafficBefore, state.CPUs
	b.resources.MemoryBytes, b.resources.BestEffort = state.MemoryBytes, state.BestEffort
	if err := b.group.RestoreMemoryLimit(state.MemoryBytes); err != nil {
		r.cfg.Logger.Warn("could not confirm a memory limit", "box", state.Name, "error", err)
	}
	if b.diskID != nil {
		r.spareDisks.noteLoop(b.diskID.Loop)
	}
	if b.ids != noRange {
		r.ids.adopt(b.ids)
	}
	r.own(b)
	r.track(b)
	return b, nil
}

// findGuest returns the first process of the group's PID namespace, or nil. Finding it by its cgroup
// means that no stored process ID can have gone stale.
func findGuest(group *cgroup.Group) (*process, error) {
	pids, err := group.Guests()
	if err != nil {
		return nil, err
	}
	for _, pid := range pids {
		if len(pids) > 1 && innerPID(pid) != 1 {
			continue
		}
		p, err := openProcess(pid)
		if err != nil {
			if _, gone := os.Stat(fmt.Sprintf("/proc/%d", pid)); gone != nil {
				continue
			}
			return nil, err
		}
		// The ID may have passed to another process before it was opened.
		if again, err := group.Guests(); err == nil && slices.Contains(again, pid) && !p.ended() {
			return p, nil
		}
		p.close()
	}
	return nil, nil
}
