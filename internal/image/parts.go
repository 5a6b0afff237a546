//go:build linux

package image

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sandlot-rl/sandlot/api"
)

// Part is an image that a lease has beside its own: stacked on that, or else a data set. It is stored
// with sandboxes and snapshots.
type Part struct {
	// Name is as the request spelt it.
	Name    string `json:"name"`
	ID      string `json:"id"`
	Dataset bool   `json:"dataset,omitempty"`
	// Layers are a data set's. Those of any other part are among the lease's own.
	Layers []string `json:"layers,omitempty"`
}

type leasedPart struct {
	Part
	lease *Lease
}

const parallelParts = 4

// Add acquires the images that the parts name, and stacks those that are no data sets on the lease's layers,
// in order. With all of them present and the stack made before, it does no I/O. The lease must be
// the caller's alone, and after an error is only good to be released.
func (l *Lease) Add(ctx context.Context, parts []Part) error {
	if len(parts) == 0 {
		return nil
	}
	leases := make([]*Lease, len(parts))
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(parallelParts)
	for i, part := range parts {
		group.Go(func() (err error) {
			if leases[i], err = l.store.Acquire(groupCtx, part.Name); err != nil {
				return fmt.Errorf("%s: %w", part.kind(), err)
			}
			return nil
		})
	}
	err := group.Wait()
	var over []*Lease
	for i, part := range parts {
		lease := leases[i]
		if lease == nil {
			continue
		}
		if part.ID = lease.ID; part.Dataset {
			part.Layers = lease.LayerIDs()
		} else {
			over = append(over, lease)
		}
		l.parts = append(l.parts, leasedPart{part, lease})
		if err == nil && lease.onHost() && (part.Dataset || !l.onHost() || lease.Name == hostName) {
			err = api.Errorf(api.CodeInvalidRequest, "%s %s: it has the host image in it, which can only be at the bottom of a root", part.kind(), part.Name)
		}
	}
	if err != nil || len(over) == 0 {
		return err
	}
	began := time.Now()
	if err := l.compose(ctx, over); err != nil {
		return typed("stack the layers", ExplainRead(err, began, append(over, l)...))
	}
	return nil
}

func (p Part) kind() string {
	if p.Dataset {
		return "data set"
	}
	return "layer"
}

// Regain gives a lease from Hold the parts that it had. It fails if the store has lost a data set, but keeps what there is.
func (l *Lease) Regain(parts []Part) (err error) {
	for _, part := range parts {
		lease := l.store.Hold(part.ID, part.Layers)
		if l.parts = append(l.parts, leasedPart{part, lease}); len(lease.Layers) < len(part.Layers) {
			err = api.Errorf(api.CodeImageNotFound, "the layers of data set %q have left the node's store", part.Name)
		}
	}
	return err
}

// Parts returns what Regain takes.
func (l *Lease) Parts() (parts []Part) {
	for _, part := range l.parts {
		parts = append(parts, part.Part)
	}
	return parts
}

// Datasets returns the directories of each data set by its name, bottom first.
func (l *Lease) Datasets() (dirs map[string][]string) {
	for _, part := range l.parts {
		if !part.Dataset {
			continue
		}
		if dirs == nil {
			dirs = map[string][]string{}
		}
		dirs[part.Name] = part.lease.Dirs()
	}
	return dirs
}

// StackID is ID, unless layers are stacked on the image: then it stands for all of them.
func (l *Lease) StackID() string {
	if !slices.ContainsFunc(l.parts, func(part leasedPart) bool { return !part.Dataset }) {
		return l.ID
	}
	return digestOf([]byte(strings.Join(append(l.LayerIDs(), l.ID), " ")))
}

func (l *Lease) releaseParts() {
	for _, part := range l.parts {
		part.lease.Release()
	}
}
