package queue_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/sandlot-rl/sandlot/internal/control/placement"
	"github.com/sandlot-rl/sandlot/internal/control/queue"
)

// share tells each replica of the others, as the board does.
func share(t *testing.T, replicas ...*rig) {
	t.Helper()
	all := make([]queue.Other, len(replicas))
	for i, r := range replicas {
		text, err := json.Marshal(r.Summarise())
		if err != nil || json.Unmarshal(text, &all[i].Summary) != nil {
			t.Fatalf("a summary does not survive as %s: %v", text, err)
		}
	}
	for i, r := range replicas {
		r.SetOthers(slices.Concat(all[:i], all[i+1:]))
	}
}

func twoFullReplicas() (a, b *rig) {
	a, b = newRig(queue.Config{MaxWait: maxWait}), newRig(queue.Config{MaxWait: maxWait})
	a.offer("n", 0)
	b.offer("n", 0)
	return a, b
}

func TestReplicasGrantInTheOrderOfOneQueue(t *testing.T) {
	const creates = 40
	for seed := range uint64(30) {
		random := rand.New(rand.NewPCG(seed, 0))
		all, granted := make([]*rig, 4), make([][]int, 2) // the first has a cluster to itself
		for i := range all {
			all[i] = newRig(queue.Config{MaxWait: maxWait})
		}
		held := map[string]int{"0": 4, "1": 2}
		report := func(free int) {
			status := placement.Status{ID: "n", Sandboxes: 6 + len(granted[0]), Jobs: maps.Clone(held)}
			status.MaxSandboxes = status.Sandboxes + free
			for _, r := range all {
				r.now = r.now.Add(time.Millisecond)
				status.AskedAt = r.now
				r.cluster.Update(status)
			}
		}
		for i := range creates {
			report(0)
			req := sized(fmt.Sprint(random.IntN(4)), 1)
			req.Priority, req.BestEffort = random.IntN(5)/4, random.IntN(5) == 0
			for side, r := range []*rig{all[0], all[1+random.IntN(3)]} {
				r.Enter(req, func(grant *placement.Grant, _ error) {
					grant.Created()
					if granted[side] = append(granted[side], i); side == 0 {
						held[req.Job]++
					}
				})
			}
		}
		for range creates {
			report(0)
			share(t, all[1:]...)
			report(1)
		}
		if len(granted[0]) != creates || !slices.Equal(granted[1], granted[0]) {
			t.Fatalf("seed %d: the replicas granted %v, and one queue %v", seed, granted[1], granted[0])
		}
	}
}

func TestJobsAtTwoReplicasShareRoomWithNoFurtherWord(t *testing.T) {
	a, b := newRig(queue.Config{MaxWait: maxWait}), newRig(queue.Config{MaxWait: maxWait})
	for range 100 {
		a.enter("a", sized("a", 1))
		b.enter("b", sized("b", 1))
	}
	share(t, a, b)
	for _, r := range []*rig{a, b} {
		r.cluster.Update(placement.Status{ID: "n", MaxSandboxes: 50, Sandboxes: 10, Jobs: map[string]int{"a": 10}})
	}
	if len(a.ended) != 15 || len(b.ended) != 25 {
		t.Errorf("the job with 10 places got %d more, and the job with none %d; want 15 and 25", len(a.ended), len(b.ended))
	}
}

func TestCreatesInFlightMakeNoTwoReplicasGiveWay(t *testing.T) {
	a, b := newRig(queue.Config{MaxWait: maxWait}), newRig(queue.Config{MaxWait: maxWait})
	for i, r := range []*rig{a, b} {
		job := string("ab"[i])
		r.offer("n", 2)
		for range 3 {
			r.enter(job, sized(job, 1))
		}
		r.expect(t, job+" "+job)
		a.now, b.now = a.now.Add(time.Second), b.now.Add(time.Second)
	}
	share(t, a, b)
	a.offer("other", 1)
	b.offer("other", 1)
	a.expect(t, "a")
	b.expect(t, "")
}

func TestRoomIsLeftForAnotherReplica(t *testing.T) {
	a, b := twoFullReplicas()
	urgent := sized("urgent", 1)
	urgent.Priority, urgent.Batch = 1, 3
	a.enter("urgent", urgent)
	share(t, a, b)
	b.offer("n", 4)
	b.enter("first", sized("", 1))
	b.enter("second", sized("", 1))
	b.expect(t, "first")
	if got := fmt.Sprint(b.Len(), len(b.Backlogs()), b.Backlogs()[1].Count, b.Backlogs()[1].Elsewhere); got != "1 2 3 true" {
		t.Errorf("its waiters, backlogs and the other's sandboxes: %s", got)
	}

	a.offer("n", 4)
	a.expect(t, "urgent")
	share(t, a, b)
	b.expect(t, "") // the create is on its way
	a.now = a.now.Add(2 * time.Second)
	share(t, a, b)
	b.expect(t, "second")
}

func TestEqualsGoByArrivalAtAnyReplica(t *testing.T) {
	a, b := twoFullReplicas()
	for i, r := range []*rig{a, b, a, b} {
		r.enter(fmt.Sprint(i), sized("", 1))
		a.now, b.now = a.now.Add(time.Second), b.now.Add(time.Second)
	}
	share(t, a, b)
	a.offer("n", 3)
	b.offer("n", 3)
	a.expect(t, "0 2")
	b.expect(t, "1")
}

func TestNoRoomIsLeftThatTheOtherCannotUse(t *testing.T) {
	a, b := twoFullReplicas()
	a.enter("earlier", sized("", 1))
	b.enter("later", sized("", 1))
	a.now = a.now.Add(time.Second)
	b.SetOthers([]queue.Other{{Summary: a.Summarise(), Unreached: []string{"far"}}})
	b.offer("n", 1)
	b.expect(t, "")
	b.offer("far", 1)
	b.expect(t, "later")

	b.enter("last", sized("", 1))
	b.expect(t, "")
	b.SetOthers(nil) // it has died
	b.expect(t, "last")
}

func TestNodesAreSavedForALargeRequestAtAnotherReplica(t *testing.T) {
	a, b := twoFullReplicas()
	a.enter("large", sized("", 8))
	a.offer("n", 4)
	share(t, a, b)
	b.offer("n", 4)
	b.enter("small", sized("", 1))
	b.expect(t, "")
	a.now = a.now.Add(maxWait / 2)
	a.Tick()
	share(t, a, b)
	b.expect(t, "small")
}
