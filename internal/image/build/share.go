//go:build linux

package build

import (
	"context"
	"crypto/sha256"
	"fmt"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/image"
)

// keyVersion rises when the same step would give other files.
const keyVersion = 1

// flight is a step that one build does and others wait for.
type flight struct {
	log    *stepLog // closed once the rest is set
	limits limits
	// failure is set only if the step would fail for any build with those limits.
	failure error
}

type limits struct {
	runtime          string
	cpus             float64
	memoryMB, diskMB int64
}

// once returns the cached result of the described work on before, or waits for a build that is doing it, or does it.
// Work runs for, and at the cost of, one build. If that is cancelled, another starts afresh.
func (b *build) once(ctx context.Context, s *step, before *image.Lease, description []any, work func(*stepLog) (*image.Lease, error)) (after *image.Lease, cached bool, err error) {
	// Not JSON, which would not tell apart bytes that are not UTF-8.
	key := fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%d %q %q", keyVersion, before.LayerIDs(), description)))
	show := func(text string) { b.report(s, api.BuildEvent{Type: api.BuildOutput, Data: text}) }
	mine := &flight{log: newStepLog(), limits: limits{b.Runtime, b.CPUs, b.MemoryMB, b.DiskMB}}
	for !b.NoCache {
		hit, other := b.join(key, mine)
		if hit != nil {
			_, _ = b.keep(hit, nil)
			return hit, true, nil
		} else if other == nil {
			break
		}
		if err := other.log.follow(ctx, show); err != nil {
			return nil, false, err
		}
		if other.failure != nil && other.limits == mine.limits {
			return nil, false, other.failure
		}
	}
	// On a goroutine of its own, so that this build's reader cannot hold up the others.
	go func() {
		defer mine.log.close()
		defer b.land(key, mine)
		if after, err = work(mine.log); err == nil {
			err = b.store.SaveStep(ctx, b.Project, key, after)
		}
		if ctx.Err() == nil && api.CodeOf(err) == api.CodeBuildFailed {
			mine.failure = err
		}
	}()
	_ = mine.log.follow(context.WithoutCancel(ctx), show) // ctx ends the work, and so the log
	return after, false, err
}

// join returns the step's result, or another's flight, or else neither, and others then wait for mine.
func (b *build) join(key string, mine *flight) (*image.Lease, *flight) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if hit := b.store.AcquireStep(b.Project, key); hit != nil {
		return hit, nil
	}
	other := b.flights[b.Project+" "+key]
	if other == nil {
		b.flights[b.Project+" "+key] = mine
	}
	return nil, other
}

func (b *build) land(key string, mine *flight) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.flights[b.Project+" "+key] == mine {
		delete(b.flights, b.Project+" "+key)
	}
}
