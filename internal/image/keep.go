//go:build linux

package image

import (
	"container/list"
	"context"
	"sync/atomic"
	"time"

	"github.com/sandlot-rl/sandlot/api"
)

// keeping is the names whose images stay though no sandbox has them. Each pins the layers of whatever
// it stands for at the time, which eviction then passes over. It is guarded by Store.mu.
type keeping struct {
	pinned map[string]bool
	keeps  map[string]map[*Keep]bool
	order  list.List // of *Keep, oldest first
	// stacks has the pins of the names that are pinned or kept, and installed.
	stacks map[string][]*storedLayer
}

// syncKeeping makes a name's pins on layers agree with what is asked of it. It needs s.mu.
func (s *Store) syncKeeping(name string) {
	k, rec := &s.keeping, s.images[name]
	old := k.stacks[name]
	delete(k.stacks, name)
	if rec != nil && (k.pinned[name] || len(k.keeps[name]) > 0) {
		if k.stacks == nil {
			k.stacks = map[string][]*storedLayer{}
		}
		k.stacks[name] = rec.stack
		for _, l := range rec.stack {
			s.addPin(l)
		}
	}
	s.dropPins(old)
}

// Keep spares an image from eviction until it is released, or the store needs the room for work that cannot wait.
type Keep struct {
	store   *Store
	name    string
	place   *list.Element // guarded by store.mu; nil once released
	yielded atomic.Bool
}

// Keep keeps what the lease's name stands for, now and later. The lease stays the caller's to release.
func (l *Lease) Keep() *Keep {
	s, keep := l.store, &Keep{store: l.store, name: l.Name}
	s.mu.Lock()
	defer s.mu.Unlock()
	k := &s.keeping
	if k.keeps == nil {
		k.keeps = map[string]map[*Keep]bool{}
	}
	if k.keeps[keep.name] == nil {
		k.keeps[keep.name] = map[*Keep]bool{}
	}
	k.keeps[keep.name][keep], keep.place = true, k.order.PushBack(keep)
	s.syncKeeping(keep.name)
	return keep
}

// Yielded reports whether the keep has ended because the store needed the room, or the image was removed.
func (k *Keep) Yielded() bool { return k.yielded.Load() }

// Release may be repeated, and takes nil.
func (k *Keep) Release() {
	if k != nil {
		k.store.mu.Lock()
		defer k.store.mu.Unlock()
		k.end()
	}
}

// end needs store.mu.
func (k *Keep) end() {
	if k.place == nil {
		return
	}
	all := &k.store.keeping
	all.order.Remove(k.place)
	k.place = nil
	if delete(all.keeps[k.name], k); len(all.keeps[k.name]) == 0 {
		delete(all.keeps, k.name)
	}
	k.store.syncKeeping(k.name)
}

// yieldKeeps ends the keeps of a name. It needs s.mu.
func (s *Store) yieldKeeps(name string) {
	for keep := range s.keeping.keeps[name] {
		keep.yielded.Store(true)
		keep.end()
	}
}

// makeRoom ends keeps, the newest first, until what is pinned or being written fits the budget. It needs s.mu.
func (s *Store) makeRoom() {
	for k := &s.keeping; s.busyBytes() > s.budget.Load() && k.order.Len() > 0; {
		s.yieldKeeps(k.order.Back().Value.(*Keep).name)
	}
}

// HasRoomToKeep reports whether a quarter of the budget is still free of what cannot be evicted.
func (s *Store) HasRoomToKeep() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.busyBytes() < s.budget.Load()/4*3
}

// ShortName returns a name as listings spell it.
func (s *Store) ShortName(name string) (string, error) {
	ref, err := s.names.parse(name)
	if err != nil {
		return "", typed("image "+name, err)
	}
	return ref.short, nil
}

// KeepPresent returns nil unless Acquire would find the image without a pull.
func (s *Store) KeepPresent(ctx context.Context, name string) *Keep {
	ref, err := s.names.parse(name)
	if err != nil {
		return nil
	}
	lease := s.leasePresent(ref.short, isAnonymous(ctx))
	if lease == nil {
		return nil
	}
	defer lease.Release()
	return lease.Keep()
}

// AcquireWatched is Acquire that, like Pull, calls progress on the caller's goroutine if that is not nil.
func (s *Store) AcquireWatched(ctx context.Context, name string, progress func(api.PullProgress)) (lease *Lease, err error) {
	ref, err := s.names.parse(name)
	if err != nil || progress == nil {
		return s.Acquire(ctx, name)
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		lease, err = s.Acquire(ctx, name)
	}()
	// Soon at first, so that a quick pull is seen too.
	for wait := time.Millisecond / 8; ; wait = min(2*wait, progressInterval) {
		select {
		case <-done:
			return lease, err
		case <-time.After(wait):
		}
		s.imageWork.mu.Lock()
		pull := s.imageWork.running[pullKey(s.located(ref), isAnonymous(ctx))]
		s.imageWork.mu.Unlock()
		if pull != nil {
			report(ctx, pull, progress)
			<-done
		}
	}
}
