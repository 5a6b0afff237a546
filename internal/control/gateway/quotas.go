package gateway

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/control/link"
	"github.com/sandlot-rl/sandlot/internal/service"
)

// A project's use is the sum of the nodes' statuses, and of the reservations at its arbiter that those cannot have yet.

// reservation is kept alive until end. The nil one is for a call with no quota.
type reservation struct {
	stop  context.CancelFunc
	ended chan struct{}
}

func (r *reservation) end() {
	if r != nil {
		r.stop()
		<-r.ended // or the caller's next call could find this one counted twice
	}
}

// reserve takes part of the quota in ctx. Calls with one operation, idempotency key and size share a reservation.
func (g *Gateway) reserve(ctx context.Context, operation, project string, size api.Quota) (*reservation, error) {
	quota := service.Quota(ctx)
	if quota == (api.Quota{}) || project == "" {
		return nil, nil //nolint:nilnil // as above
	}
	held := link.Reservation{Project: project, Holder: rand.Text()[:10], Size: size}
	held.ID = digest(operation, cmp.Or(api.IdempotencyKey(ctx), held.Holder), fmt.Sprint(size))
	// What has just been made counts twice, and what has just gone still counts, so a refusal needs fresh statuses.
	for try := 1; ; try++ {
		wanted := held
		wanted.Quota = quota
		err := g.settleReservation(ctx, wanted)
		if err == nil {
			break
		}
		if try == 3 || api.CodeOf(err) != api.CodeQuotaExceeded {
			return nil, err
		}
		g.refresh(ctx)
	}
	open, stop := context.WithCancel(g.closing)
	r := &reservation{stop, make(chan struct{})}
	go func() {
		defer close(r.ended)
		for !held.Ended {
			held.Ended = !pause(open, link.ReservationLease/5)
			_ = g.settleReservation(g.closing, held) // it lapses by itself
		}
	}()
	return r, nil
}

func (g *Gateway) settleReservation(ctx context.Context, r link.Reservation) error {
	var refusal *api.Error
	err := g.atArbiter(ctx, "quota/"+r.Project, func(v *view, arbiter *member) (err error) {
		if r.Used = (api.Quota{}); r.Quota != (api.Quota{}) {
			oldest := time.Now()
			for _, m := range v.byID {
				if askedAt := *m.askedAt.Load(); m.isUp() && askedAt.Before(oldest) {
					oldest = askedAt
				}
				if !g.isLost(m) {
					r.Used = link.Sum(r.Used, m.status().Projects[r.Project])
				}
			}
			r.AsOf = oldest.Sub(*arbiter.startedBy.Load())
		}
		refusal, err = arbiter.quotas.Call(ctx, r)
		return err
	})
	if refusal != nil {
		return refusal
	}
	return err
}

// withSnapshotQuota counts a call that adds a snapshot to a project. The caller must call end once that is over.
// Over the quota, the context has the node refuse the call, unless that is a repeat.
func (g *Gateway) withSnapshotQuota(ctx context.Context, sandboxID, project string) (_ context.Context, end func(), _ error) {
	if service.Quota(ctx).Snapshots == 0 {
		return ctx, func() {}, nil
	}
	reserved, err := g.reserve(ctx, "snapshot "+sandboxID, project, api.Quota{Snapshots: 1})
	if api.CodeOf(err) == api.CodeQuotaExceeded {
		caller := link.CallerOf(ctx)
		caller.Refusal = service.AsError(err)
		return link.WithCaller(ctx, caller), reserved.end, nil
	}
	return ctx, reserved.end, err
}
