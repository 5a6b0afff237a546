package queue_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/control/placement"
	"github.com/sandlot-rl/sandlot/internal/control/queue"
)

const gib, maxWait = 1 << 30, 20 * time.Second

// rig is a queue with a clock that the test moves.
type rig struct {
	*queue.Queue
	cluster *placement.Cluster
	now     time.Time
	// ended has the names of the requests that were granted, and of the others with their errors' codes.
	ended []string
}

func newRig(config queue.Config) *rig {
	r := &rig{now: time.Unix(1e9, 0)}
	r.cluster = placement.New(placement.Config{Now: func() time.Time { return r.now }})
	r.Queue = queue.New(r.cluster, config)
	return r
}

func (r *rig) enter(name string, req queue.Request) {
	r.Enter(req, func(_ *placement.Grant, err error) {
		if err != nil {
			name += ":" + string(api.CodeOf(err))
		}
		r.ended = append(r.ended, name)
	})
}

// offer gives a node of 16 GiB this much room, counting what it has been granted.
func (r *rig) offer(id string, free int64) {
	r.cluster.Update(placement.Status{ID: id, AskedAt: r.now, MemoryBytes: 16 * gib, Overcommit: 1, RequestedBytes: (16 - free) * gib})
}

func (r *rig) expect(t *testing.T, want string) {
	t.Helper()
	if got := strings.Join(r.ended, " "); got != want {
		t.Fatalf("ended %q, want %q", got, want)
	}
	r.ended = nil
}

func sized(job string, size int64) queue.Request {
	return queue.Request{Request: placement.Request{Job: job, MemoryBytes: size * gib}}
}

func TestOrder(t *testing.T) {
	for fifo, want := range map[bool]string{false: "urgent again small1 small2 big1 big2 spare", true: "again spare big1 big2 small1 small2 urgent"} {
		r := newRig(queue.Config{MaxWait: maxWait, FIFO: fifo})
		r.cluster.Update(placement.Status{ID: "full", MaxSandboxes: 9, Sandboxes: 9, Jobs: map[string]int{"big": 9}})
		spare, urgent, again := sized("spare", 1), sized("big", 1), sized("other", 1)
		spare.BestEffort, urgent.Priority, again.Since = true, 1, r.now
		r.enter("spare", spare)
		for _, name := range []string{"big1", "big2", "small1", "small2"} {
			r.enter(name, sized(name[:len(name)-1], 1))
		}
		r.enter("urgent", urgent)
		r.enter("again", again)
		r.offer("a", 16)
		r.expect(t, want)
	}
}

func TestJobsThatWaitShareTheRoomEvenly(t *testing.T) {
	for seed := range uint64(20) {
		random, r := rand.New(rand.NewPCG(seed, 0)), newRig(queue.Config{MaxWait: maxWait})
		jobs := []string{"a", "b", "c", "d"}
		for _, job := range jobs {
			for range 100 {
				r.enter(job, sized(job, 1+random.Int64N(3)))
			}
		}
		places := 0
		for range 20 {
			places += 1 + random.IntN(15)
			r.cluster.Update(placement.Status{ID: "n", MaxSandboxes: places})
			var held []int
			for _, job := range jobs {
				held = append(held, r.cluster.Held(job))
			}
			if len(r.ended) != places || slices.Max(held)-slices.Min(held) > 1 {
				t.Fatalf("seed %d: %d places are held as %v", seed, places, held)
			}
		}
	}
}

func TestRefusals(t *testing.T) {
	r := newRig(queue.Config{MaxWait: maxWait, MaxQueue: 2})
	r.offer("a", 0)
	r.enter("huge", sized("", 17))
	r.enter("first", sized("", 1))
	r.now = r.now.Add(maxWait - 1)
	r.enter("second", sized("", 1))
	r.enter("third", sized("", 1))
	r.Tick()
	r.expect(t, "huge:invalid_request third:node_full")
	r.now = r.now.Add(1)
	r.Tick()
	r.expect(t, "first:node_full")
	if got := r.Backlogs(); len(got) != 1 || got[0].Count != 1 || got[0].Blocked != maxWait {
		t.Errorf("the backlogs are %+v", got)
	}
	r.Close()
	r.enter("late", sized("", 1))
	r.expect(t, "second:unavailable late:unavailable")
}

func TestRoomIsSavedForALargeRequestButNotEverywhereNorForEver(t *testing.T) {
	r := newRig(queue.Config{MaxWait: maxWait})
	r.offer("a", 7)
	r.enter("large", sized("", 8))
	r.enter("small", sized("", 1))
	r.expect(t, "")
	r.offer("a", 8)
	r.expect(t, "large")

	r = newRig(queue.Config{MaxWait: maxWait})
	r.offer("a", 7)
	r.enter("large", sized("", 8))
	r.enter("small", sized("", 1))
	r.now = r.now.Add(maxWait / 2)
	r.Tick()
	r.expect(t, "small")

	r = newRig(queue.Config{MaxWait: maxWait})
	for _, id := range []string{"a", "b", "c", "d"} {
		r.offer(id, 7)
	}
	r.enter("large", sized("", 8))
	r.enter("small", sized("", 1))
	r.expect(t, "small")
}

func TestEveryRequestEndsOnceAndInTime(t *testing.T) {
	for seed := range uint64(20) {
		random, r := rand.New(rand.NewPCG(seed, 0)), newRig(queue.Config{MaxWait: maxWait, MaxQueue: 50})
		var grants []*placement.Grant
		entered, waiting := 0, map[int]time.Time{}
		for range 1000 {
			switch draw := random.IntN(10); {
			case draw < 1:
				r.offer(fmt.Sprint(random.IntN(5)), random.Int64N(17))
			case draw < 3 && len(grants) > 0:
				grant := grants[0]
				grants = grants[1:]
				[]func(){grant.Failed, grant.Refused, grant.Created}[random.IntN(3)]()
			case draw < 4:
				r.now = r.now.Add(time.Duration(random.Int64N(int64(maxWait / 4))))
				r.Tick()
			default:
				req, id := sized(fmt.Sprint(random.IntN(4)), 1<<random.IntN(5)), entered
				entered, waiting[id], req.Priority = entered+1, r.now, random.IntN(2)
				r.Enter(req, func(grant *placement.Grant, err error) {
					since, waits := waiting[id]
					if delete(waiting, id); !waits || (grant == nil) == (err == nil) || grant != nil && grant.Waited != r.now.Sub(since) {
						t.Fatalf("seed %d: request %d ended with %+v and %v; it was waiting: %v", seed, id, grant, err, waits)
					}
					if grant != nil {
						grants = append(grants, grant)
					}
				})
			}
			for id, since := range waiting {
				if r.now.Sub(since) >= maxWait {
					t.Fatalf("seed %d: request %d has waited %v", seed, id, r.now.Sub(since))
				}
			}
			if r.Len() != len(waiting) || r.Len() > 50 {
				t.Fatalf("seed %d: the length is %d, and %d wait", seed, r.Len(), len(waiting))
			}
		}
	}
}

func TestAdmitLosesNoRoomToCallersWhoLeave(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := placement.New(placement.Config{})
		cluster.Update(placement.Status{ID: "a", MaxSandboxes: 3})
		q := queue.New(cluster, queue.Config{MaxWait: maxWait})
		var callers sync.WaitGroup
		outcomes := make([]string, 200)
		for i := range outcomes {
			callers.Go(func() {
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				if i%2 == 0 {
					time.AfterFunc(time.Duration(i%20)*time.Second, cancel) // just as room comes free
				}
				switch grant, err := q.Admit(ctx, sized("j", 1)); {
				case err == nil:
					outcomes[i] = "granted"
					time.Sleep(time.Second)
					grant.Failed()
				case errors.Is(err, context.Canceled):
					outcomes[i] = "left"
				default:
					outcomes[i] = string(api.CodeOf(err))
				}
			})
		}
		callers.Wait()
		slices.Sort(outcomes)
		if got := slices.Compact(outcomes); !slices.Equal(got, []string{"granted", "left", "node_full"}) || q.Len() != 0 || cluster.Held("j") != 0 {
			t.Errorf("the outcomes were %v; %d wait and %d are held", got, q.Len(), cluster.Held("j"))
		}
	})
}
