package native

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"
)

// MaxPoolSize bounds the blanks of one Runtime.
const MaxPoolSize = 4096

// pool keeps blanks ready. They hold no image, so they serve any create.
type pool struct {
	rt     *Runtime
	ready  chan *Box
	wanted chan struct{} // one for each blank to make
	// size counts the blanks that are ready, wanted or being made. It is least but for a growth.
	size    atomic.Int64
	least   int
	growths chan growth
	// usual is the last size asked for. Jobs ask for the same one many times over.
	usual atomic.Pointer[Resources]
}

type growth struct {
	size    int
	lasting time.Duration
}

func newPool(rt *Runtime, size int, usual Resources) *pool {
	most := max(size, MaxPoolSize)
	p := &pool{rt: rt, ready: make(chan *Box, most), wanted: make(chan struct{}, most), least: size, growths: make(chan growth, 1)}
	p.size.Store(int64(size))
	usual = usual.size()
	p.usual.Store(&usual)
	for range size {
		p.wanted <- struct{}{}
	}
	return p
}

func (p *pool) start(ctx context.Context, background *sync.WaitGroup) {
	if p.least == 0 {
		return
	}
	for range max(1, HostCPUs()/2) {
		background.Go(func() { p.refill(ctx) })
	}
	background.Go(func() { p.followGrowths(ctx) })
}

// PoolSize returns how many blanks the Runtime keeps now.
func (r *Runtime) PoolSize() int { return int(r.pool.size.Load()) }

// GrowPool keeps this many blanks for a time or until the next call, if that is more than Config.PoolSize and that is not zero.
// It does not wait, and is dropped if the last has yet to begin.
func (r *Runtime) GrowPool(size int, lasting time.Duration) {
	select {
	case r.pool.growths <- growth{size, lasting}:
	default:
	}
}

func (p *pool) followGrowths(ctx context.Context) {
	var lapse <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-lapse:
			p.resize(ctx, p.least)
		case g := <-p.growths:
			lapse = time.After(g.lasting)
			p.resize(ctx, max(p.least, min(g.size, MaxPoolSize)))
		}
	}
}

func (p *pool) resize(ctx context.Context, size int) {
	for ; p.size.Load() < int64(size); p.size.Add(1) {
		p.wanted <- struct{}{}
	}
	for ; p.size.Load() > int64(size); p.size.Add(-1) {
		select {
		case <-ctx.Done():
			return
		case <-p.wanted:
		case b := <-p.ready:
			if err := b.Destroy(); err != nil {
				p.rt.cfg.Logger.Warn("could not destroy a blank", "error", err)
			}
		}
	}
}

// take returns a blank, making one if none is ready.
func (p *pool) take(ctx context.Context, resources Resources) (*Box, error) {
	if *p.usual.Load() != resources {
		p.usual.Store(&resources)
	}
	for {
		select {
		case b := <-p.ready:
			p.wanted <- struct{}{}
			if b.session.Err() == nil {
				return b, nil
			}
			p.rt.cfg.Logger.Warn("a blank died in the pool", "error", errors.Join(b.session.Err(), b.Destroy()))
		default:
			return p.rt.newBlank(ctx, resources)
		}
	}
}

const (
	// refillDelay keeps the work of a replacement away from the new sandbox's first command,
	// for as long as the pool is more than half full.
	refillDelay = 15 * time.Millisecond
	retryDelay  = time.Second
	blankLimit  = 30 * time.Second
)

func (p *pool) refill(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-p.wanted:
		}
		if len(p.ready) > int(p.size.Load())/2 && !sleep(ctx, refillDelay) {
			return
		}
		limited, cancel := context.WithTimeout(ctx, blankLimit)
		b, err := p.rt.newBlank(limited, *p.usual.Load())
		cancel()
		if err == nil {
			p.ready <- b
			continue
		}
		p.wanted <- struct{}{}
		if ctx.Err() == nil {
			p.rt.cfg.Logger.Warn("could not make a blank", "error", err)
		}
		if !sleep(ctx, retryDelay) {
			return
		}
	}
}

// sleep reports whether the time passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

// drain destroys the blanks, once nothing refills the pool.
func (p *pool) drain() error {
	blanks := make([]*Box, len(p.ready))
	for i := range blanks {
		blanks[i] = <-p.ready
	}
	return forEach(blanks, (*Box).Destroy)
}

// forEach calls work for a few items at a time.
func forEach[T any](items []T, work func(T) error) error {
	errs := make([]error, len(items))
	var next atomic.Int64
	var workers sync.WaitGroup
	for range min(len(items), 4*HostCPUs()) {
		workers.Go(func() {
			for i := next.Add(1) - 1; i < int64(len(items)); i = next.Add(1) - 1 {
				errs[i] = work(items[i])
			}
		})
	}
	workers.Wait()
	return errors.Join(errs...)
}
