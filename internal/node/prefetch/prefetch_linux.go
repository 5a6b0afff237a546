// Package prefetch fetches, in the background, the images that jobs have named ahead, and keeps them in the store.
package prefetch

import (
	"context"
	"sync"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/duration"
	"github.com/sandlot-rl/sandlot/internal/image"
	"github.com/sandlot-rl/sandlot/internal/service"
)

const (
	// parallelImages is for all jobs together. They take turns.
	parallelImages = 4
	maxFailures    = 20
	roomInterval   = 250 * time.Millisecond
	retryInterval  = 30 * time.Second
)

// List is what one job wants. Data sets come first, as all of its sandboxes are likely to need them.
type List struct {
	Images   []string `json:"images,omitempty"`
	Datasets []string `json:"datasets,omitempty"`
	// Anonymous keeps the node's registry credentials out of it.
	Anonymous bool `json:"anonymous,omitempty"`
}

// Fetcher is what a node's fetches share.
type Fetcher struct {
	store      *image.Store
	failed     func(error)
	slots      chan struct{}
	retryAfter time.Duration
}

// New returns a Fetcher that tells failed of each failure.
func New(store *image.Store, failed func(error)) *Fetcher {
	return &Fetcher{store: store, failed: failed, slots: make(chan struct{}, parallelImages), retryAfter: retryInterval}
}

// Fetch is one list on its way. Its methods take nil for a job that has none.
type Fetch struct {
	*Fetcher
	list    List
	stopped context.Context
	stop    context.CancelFunc
	byName  map[string]*entry // by short name

	mu        sync.Mutex
	entries   []*entry
	used      []*entry      // and not yet spent
	full      bool          // it waits for room in the store
	inherited []*image.Keep // of the list before, until this one has its own
}

type entry struct {
	name  string
	whole bool

	// Guarded by Fetch.mu.
	state    state
	used     bool
	keep     *image.Keep
	progress api.PullProgress
	err      *api.Error
}

type state int

const (
	inLine state = iota
	fetching
	ready
	noRoom
	failed
	spent // used, and no longer kept
)

// Replace returns a Fetch that has yet to run. It stops the old one, but lets go of nothing that both want.
func (f *Fetcher) Replace(old *Fetch, list List) *Fetch {
	next := &Fetch{Fetcher: f, list: list, inherited: old.end(), byName: map[string]*entry{}}
	next.stopped, next.stop = context.WithCancel(context.Background())
	for i, names := range [...][]string{list.Datasets, list.Images} {
		for _, name := range names {
			if short := f.short(name); next.byName[short] == nil {
				e := &entry{name: name, whole: i == 0}
				next.byName[short], next.entries = e, append(next.entries, e)
			}
		}
	}
	return next
}

// List returns what it was made with.
func (f *Fetch) List() List {
	if f == nil {
		return List{}
	}
	return f.list
}

// Stop ends the fetches that nobody else waits for, and lets the images be evicted.
func (f *Fetch) Stop() { release(f.end()) }

func release(keeps []*image.Keep) {
	for _, keep := range keeps {
		keep.Release()
	}
}

// end returns the keeps, which become the caller's.
func (f *Fetch) end() (keeps []*image.Keep) {
	if f == nil {
		return nil
	}
	f.stop()
	f.mu.Lock()
	defer f.mu.Unlock()
	keeps, f.inherited = f.inherited, nil
	for _, e := range f.entries {
		if e.keep != nil {
			keeps = append(keeps, e.keep)
		}
	}
	return keeps
}

// Run returns when nothing is left to try, or once ctx has ended or Stop is called. It calls save with what Resume takes.
func (f *Fetch) Run(ctx context.Context, save func([]byte)) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(f.stopped, cancel)()
	if f.list.Anonymous {
		ctx = image.Anonymously(ctx)
	}
	f.keepPresent(ctx)
	for todo := f.entries; ; {
		var running sync.WaitGroup
		for _, e := range todo {
			if !f.awaitTurn(ctx, e, save) {
				continue
			}
			running.Go(func() {
				defer func() { <-f.slots }()
				f.fetch(ctx, e)
			})
		}
		running.Wait()
		if todo = f.retryable(); len(todo) == 0 || duration.Sleep(ctx, f.retryAfter) != nil {
			return
		}
	}
}

// keepPresent comes first, so that no fetch evicts what a later entry names.
func (f *Fetch) keepPresent(ctx context.Context) {
	for _, e := range f.entries {
		if keep := f.store.KeepPresent(ctx, e.name); keep != nil {
			f.setKeep(e, keep)
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	release(f.inherited)
	f.inherited = nil
}

func (f *Fetch) setKeep(e *entry, keep *image.Keep) {
	f.mu.Lock()
	defer f.mu.Unlock()
	// One from before has its place in the order in which they yield.
	if f.stopped.Err() != nil || e.state == spent || e.keep != nil && !e.keep.Yielded() {
		keep.Release()
	} else {
		e.keep = keep
	}
}

// awaitTurn takes a slot, unless ctx ends first or the entry is spent.
func (f *Fetch) awaitTurn(ctx context.Context, e *entry, save func([]byte)) bool {
	for ctx.Err() == nil {
		select {
		case f.slots <- struct{}{}:
		case <-ctx.Done():
			return false
		}
		next, spentSet := f.begin(e)
		if spentSet != nil {
			save(spentSet)
		}
		if next == fetching {
			return true
		}
		if <-f.slots; next == spent {
			break
		}
		_ = duration.Sleep(ctx, roomInterval)
	}
	return false
}

// begin returns fetching, noRoom or spent, and the spent entries if there are new ones.
func (f *Fetch) begin(e *entry) (next state, spentSet []byte) {
	f.mu.Lock()
	defer f.mu.Unlock()
	lacksRoom := func() bool {
		return e.state != spent && (e.keep == nil || e.keep.Yielded()) && !f.store.HasRoomToKeep()
	}
	if lacksRoom() && f.spendUsed() {
		spentSet = f.spentSet()
	}
	switch f.full = lacksRoom(); {
	case f.full:
		return noRoom, spentSet
	case e.state == spent:
		return spent, spentSet
	case e.state == inLine:
		e.state = fetching
	}
	return fetching, spentSet
}

func (f *Fetch) fetch(ctx context.Context, e *entry) {
	lease, err := f.store.AcquireWatched(ctx, e.name, func(progress api.PullProgress) {
		f.mu.Lock()
		defer f.mu.Unlock()
		e.progress = progress
	})
	if err == nil {
		if err = lease.Warm(ctx, e.whole); err == nil {
			f.setKeep(e, lease.Keep())
		}
		lease.Release()
	}
	if ctx.Err() != nil {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	switch {
	case e.state == spent: // during a retry
	case err == nil:
		e.state = ready
	case api.CodeOf(err) == api.CodeNodeDiskFull:
		e.state, e.progress = noRoom, api.PullProgress{}
	default:
		e.state, e.progress, e.err = failed, api.PullProgress{}, service.AsError(err)
		f.failed(err)
	}
}

func (f *Fetch) retryable() (entries []*entry) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, e := range f.entries {
		if e.state == failed && e.err.Retryable {
			entries = append(entries, e)
		}
	}
	return entries
}

// Progress returns nil for an empty list.
func (f *Fetch) Progress() *api.Prefetch {
	if f == nil || len(f.entries) == 0 {
		return nil
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	p := new(api.Prefetch)
	for _, e := range f.entries {
		p.DoneBytes, p.TotalBytes = p.DoneBytes+e.progress.DoneBytes, p.TotalBytes+e.progress.TotalBytes
		kept := e.keep != nil && !e.keep.Yielded()
		switch {
		case e.state == spent:
			p.Used++
		case e.state == failed:
			if p.Failed++; p.Failed <= maxFailures {
				p.Failures = append(p.Failures, api.ImageFailure{Image: e.name, Error: new(*e.err)})
			}
		case kept && (e.state == ready || e.state == inLine && f.full):
			p.Ready++
		case e.state == fetching || e.state == inLine && !f.full:
			p.Pending++
		default:
			p.NoRoom++
		}
	}
	return p
}
