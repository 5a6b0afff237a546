package link

import (
	"context"
	"maps"
	"slices"
	"sort"
	"sync"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/service"
)

// Sum adds two uses of a quota.
func Sum(a, b api.Quota) api.Quota {
	return api.Quota{
		Sandboxes: a.Sandboxes + b.Sandboxes, Snapshots: a.Snapshots + b.Snapshots,
		CPUs: a.CPUs + b.CPUs, MemoryMB: a.MemoryMB + b.MemoryMB, DiskMB: a.DiskMB + b.DiskMB,
	}
}

// Times multiplies a use of a quota.
func Times(q api.Quota, n int) api.Quota {
	return api.Quota{
		Sandboxes: q.Sandboxes * n, Snapshots: q.Snapshots * n,
		CPUs: q.CPUs * float64(n), MemoryMB: q.MemoryMB * int64(n), DiskMB: q.DiskMB * int64(n),
	}
}

// ReserveRoute settles reservations at their project's arbiter. It returns nil for each but those that it refuses.
const ReserveRoute Route[[]Reservation, []*api.Error] = "reserve"

// Reservation is part of a project's quota, taken for a call under way.
type Reservation struct {
	Project string `json:"project"`
	ID      string `json:"id"`
	// Holder tells apart the repeats of a call, which share a reservation until the last has ended.
	Holder string    `json:"holder"`
	Size   api.Quota `json:"size,omitzero"`
	// Quota is zero for a renewal, which is never refused.
	Quota api.Quota `json:"quota,omitzero"`
	// Used is the sum of the nodes' statuses, all from after the arbiter's Status.Uptime was AsOf.
	Used api.Quota     `json:"used,omitzero"`
	AsOf time.Duration `json:"as_of,omitempty"`
	// Ended says that the call is over. Its Size still counts against statuses from before now.
	Ended bool `json:"ended,omitempty"`
}

const (
	// ReservationLease is how long a reservation lasts unless it is renewed.
	ReservationLease = 10 * time.Second
	// oldestStatus is well above the age at which a node is taken for down.
	oldestStatus = time.Minute
)

// reservations is kept in memory alone.
type reservations struct {
	started time.Time

	mu        sync.Mutex
	byProject map[string]*ledger
	sweptAt   time.Time
}

type ledger struct {
	open  map[string]openReservation
	taken api.Quota // by all, ever
	ends  []ending  // oldest first
	// forgotten is the total before the first of ends.
	forgotten api.Quota
}

type openReservation struct {
	size  api.Quota
	until map[string]time.Time // by holder
}

type ending struct {
	at    time.Time
	total api.Quota // of all that have ended, up to this one
}

func (r *reservations) settle(_ context.Context, all []Reservation) (*[]*api.Error, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	now := time.Now()
	if now.Sub(r.sweptAt) > time.Second {
		r.sweptAt = now
		maps.DeleteFunc(r.byProject, func(_ string, l *ledger) bool { return l.sweep(now) })
	}
	refusals := make([]*api.Error, len(all))
	for i, one := range all {
		if r.byProject[one.Project] == nil {
			r.byProject[one.Project] = &ledger{open: map[string]openReservation{}}
		}
		if err := r.byProject[one.Project].settle(one, r.started.Add(one.AsOf), now); err != nil {
			refusals[i] = service.AsError(err)
		}
	}
	return &refusals, nil
}

func (l *ledger) settle(r Reservation, asOf, now time.Time) error {
	open, known := l.open[r.ID]
	if !known {
		unreported := Sum(l.taken, Times(l.endedBefore(asOf), -1))
		if err := service.CheckQuota(r.Size, Sum(Sum(r.Used, unreported), r.Size), r.Quota); err != nil {
			return err
		}
		open = openReservation{r.Size, map[string]time.Time{}}
		l.open[r.ID], l.taken = open, Sum(l.taken, r.Size)
	}
	if open.until[r.Holder] = now.Add(ReservationLease); r.Ended {
		l.release(r.ID, r.Holder, now)
	}
	return nil
}

func (l *ledger) release(id, holder string, now time.Time) {
	if delete(l.open[id].until, holder); len(l.open[id].until) > 0 {
		return
	}
	l.ends = append(l.ends, ending{now, Sum(l.totalOf(len(l.ends)), l.open[id].size)})
	delete(l.open, id)
}

func (l *ledger) countBefore(t time.Time) int {
	return sort.Search(len(l.ends), func(i int) bool { return !l.ends[i].at.Before(t) })
}

func (l *ledger) endedBefore(t time.Time) api.Quota { return l.totalOf(l.countBefore(t)) }

func (l *ledger) totalOf(ends int) api.Quota {
	if ends == 0 {
		return l.forgotten
	}
	return l.ends[ends-1].total
}

// sweep reports whether nothing is left.
func (l *ledger) sweep(now time.Time) bool {
	for id, open := range l.open {
		for holder, until := range open.until {
			if now.After(until) {
				l.release(id, holder, now)
			}
		}
	}
	old := l.countBefore(now.Add(-oldestStatus))
	l.forgotten = l.totalOf(old)
	l.ends = slices.Delete(l.ends, 0, old)
	return len(l.open)+len(l.ends) == 0
}
