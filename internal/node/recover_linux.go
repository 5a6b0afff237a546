package node

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/guest/wire"
	"github.com/sandlot-rl/sandlot/internal/runtime/native"
)

// recover takes over what the last node on this data directory left.
func (n *Node) recover(ctx context.Context) error {
	records, err := n.store.sandboxes()
	if err != nil {
		return err
	}
	var live []record
	expired := map[string]bool{}
	for _, r := range records {
		if r.Sandbox.Encrypted {
			if _, err := n.store.unprotect(r.Settings); err != nil && len(r.Settings) > 0 {
				return fmt.Errorf("sandbox %s needs the --encryption-key-file that it was made with: %w", r.Sandbox.ID, err)
			}
		}
	}
	for _, r := range records {
		if late := !time.Now().Before(r.end()); late || r.Transient {
			expired[r.Sandbox.ID], err = late, errors.Join(err, n.store.delete(r.Sandbox.ID))
		} else {
			live = append(live, r)
		}
	}
	if err != nil {
		return err
	}
	boxes, err := n.recoverBoxes(ctx, slices.DeleteFunc(slices.Clone(live), n.mayHaveReadZeros))
	if err != nil {
		return err
	} else if err := n.images.Recovered(); err != nil {
		return err
	}
	unfinished := n.trajectory.Unfinished()

	var adopting errgroup.Group
	adopting.SetLimit(4 * native.HostCPUs())
	for _, r := range live {
		adopting.Go(func() error { return n.adopt(ctx, r, boxes[r.Box.Name]) })
	}
	if err := adopting.Wait(); err != nil {
		return err
	}
	for _, id := range unfinished {
		why := reasonInterrupted
		if expired[id] {
			why = reasonTTL
		}
		if !containsID(live, id) {
			n.trajectory.Append(id, api.Event{Type: api.EventDestroyed, Detail: string(why)})
		}
	}
	if err := n.obeyCatalog(); err != nil {
		return err
	}
	n.images.Settle()
	n.snapshots.Collect()
	if err := errors.Join(n.recoverPending(), n.recoverJobs(), n.recoverPrefetch(), n.recoverMoves()); err != nil {
		return err
	}
	if err := n.recoverSnapshots(); err != nil { // a full disk is no reason to stay down
		n.log.Error("could not end the snapshots of ended jobs", "error", err)
	}
	return nil
}

// containsID searches records that are in the store's order.
func containsID(records []record, id string) bool {
	_, found := slices.BinarySearchFunc(records, id, func(r record, id string) int { return strings.Compare(r.Sandbox.ID, id) })
	return found
}

// adopt registers a sandbox of an earlier run. The box is nil if it is hibernated, or its guest has died.
func (n *Node) adopt(ctx context.Context, r record, box box) error {
	if box == nil {
		s := n.register(r, holdings{}, nil)
		s.change.Lock()
		defer s.change.Unlock()
		if s.asleep == nil && r.Sandbox.State != api.StateLost && s.ending.Load() == nil {
			n.markLost(s, s.errLostEarlier())
		}
		return nil
	}
	var values []string
	if len(r.Sandbox.SecretNames) > 0 {
		limited, cancel := context.WithTimeout(ctx, guestAnswerLimit)
		defer cancel()
		var err error
		if values, err = askSecrets(limited, box.Guest()); ctx.Err() != nil {
			return ctx.Err()
		} else if err != nil {
			box.Guest().Close() // they could not be kept out of its trajectory
		}
	}
	base, lease := n.snapshots.Hold(r.Base), n.images.Hold(r.Sandbox.ImageID, r.Layers)
	defer base.Release()
	if lease.Regain(r.Parts) != nil {
		box.Guest().Close() // its data sets are gone from under it
	}
	if base == nil && r.Base != "" {
		box.Guest().Close() // its layers are about to be collected
	}
	h := holdings{box: box, lease: lease, chain: n.snapshots.NewChain(lease, base), ticket: n.creates.Adopt(r.admission())}
	if err := n.guardBox(&h, r.Sandbox.Network, r.Sandbox.DenyPrograms, r.Box.Network); err != nil {
		n.log.Error("could not guard a sandbox", "sandbox", r.Sandbox.ID, "error", err)
		box.Guest().Close()
	}
	r.Sandbox.Monitored = h.guard.watch != nil
	s := n.register(r, h, newSecrets(values))
	if n.data.crashed {
		n.note(s, api.Event{Type: api.EventAdopted})
	}
	n.logFor(s, slog.LevelDebug, "adopted")
	g := s.current.Load()
	if n.data.crashed { // it may have come between a change of the record and the word to the guest
		_ = n.ask(g, &wire.SetDeadline{Deadline: r.end().UnixNano()}, nil) // the next call meets any error
	}
	n.resumeCommands(g)
	s.change.Lock()
	defer s.change.Unlock()
	if s.state() == api.StatePaused && !box.Frozen() { // its guest had to run to be reached
		_ = n.logFailure(s, n.freeze(ctx, g))
	}
	return ctx.Err()
}

// sweepInterval is the time between searches for leftovers and for what has expired in the store.
const sweepInterval = time.Minute

func (n *Node) sweepPeriodically() {
	for ticker := time.NewTicker(sweepInterval); ; {
		select {
		case <-n.closing.Done():
			ticker.Stop()
			return
		case <-ticker.C:
		}
		leftovers, err := n.sweepBoxes()
		n.metrics.Leftovers(leftovers)
		n.forgetIdleVersions()
		if err = errors.Join(err, n.store.keepPendingResults(), n.store.expireResults(), n.forgetEndedJobs(), n.expireTasks(), n.book.expire(), n.snapshots.DropCopies(copyLife)); err != nil || leftovers > 0 {
			n.log.Warn("swept the node", "leftovers", leftovers, "error", err)
		}
	}
}
