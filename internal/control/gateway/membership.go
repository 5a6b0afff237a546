package gateway

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/sandlot-rl/sandlot/internal/control/link"
)

// departedLife is how long a node that is gone is remembered, so that its sandboxes are reported as lost.
const departedLife = 24 * time.Hour

type membership struct {
	mu      sync.Mutex
	watches map[string]*watch  // by address
	members map[string]*member // by ID
	roster  link.Roster
}

// watch polls one address.
type watch struct {
	probe *link.Peer // apart from the member's, so that it is never cut
	stop  context.CancelFunc
	began time.Time

	// These are guarded by the membership's lock.
	member *member // nil until the address has answered
	err    error   // of the last poll
}

// SetNodes replaces the nodes' addresses, each HOST:PORT or a URL. It returns once it has tried the new ones.
func (g *Gateway) SetNodes(addresses []string) error {
	probes := map[string]*link.Peer{}
	for i, address := range addresses {
		probe, err := g.cfg.Identity.NewPeer(address, "")
		if err != nil {
			return fmt.Errorf("node %d: %w", i+1, err)
		}
		probes[probe.Address] = probe
	}
	var met, tried sync.WaitGroup
	defer tried.Wait()
	ms := &g.membership
	ms.mu.Lock()
	defer ms.mu.Unlock()
	for address, w := range ms.watches {
		if probes[address] != nil {
			delete(probes, address)
			continue
		}
		w.stop()
		delete(ms.watches, address)
		g.markDown(w.member, errors.New("it is no longer listed"))
	}
	if g.closing.Err() != nil {
		return nil
	}
	met.Add(len(probes))
	tried.Add(len(probes))
	for address, probe := range probes {
		ctx, stop := context.WithCancel(g.closing)
		w := &watch{probe: probe, stop: stop, began: time.Now()}
		ms.watches[address] = w
		g.busy.Go(func() {
			defer probe.Cut()
			answered := g.poll(ctx, w, link.View{})
			met.Done()
			// Only a whole view may reach the nodes, and their answer to it says which claims are in doubt.
			if met.Wait(); answered {
				g.poll(ctx, w, g.linkView())
			}
			for tried.Done(); g.awaitPoll(ctx, w); {
				g.poll(ctx, w, g.linkView())
			}
		})
	}
	g.publish()
	return nil
}

// awaitPoll reports whether it is time for the next poll before ctx has ended.
func (g *Gateway) awaitPoll(ctx context.Context, w *watch) bool {
	const leastPause = 5 * time.Millisecond
	var hurry chan struct{}
	if w.member != nil {
		hurry = w.member.hurry
	}
	select {
	case <-hurry:
		return pause(ctx, leastPause-time.Since(*w.member.askedAt.Load()))
	case <-time.After(g.cfg.PollInterval):
		return true
	case <-ctx.Done():
		return false
	}
}

// refresh returns once the status of each node that is up is from after the call.
func (g *Gateway) refresh(ctx context.Context) {
	now := time.Now()
	for _, m := range g.up() {
		select {
		case m.hurry <- struct{}{}:
		default:
		}
	}
	stale := func(m *member) bool { return m.askedAt.Load().Before(now) }
	for slices.ContainsFunc(g.up(), stale) && g.closing.Err() == nil && pause(ctx, time.Millisecond+time.Since(now)/4) {
		continue
	}
}

// poll tries twice, so that neither a stale connection nor a stall of the gateway itself takes a node out.
func (g *Gateway) poll(ctx context.Context, w *watch, known link.View) (answered bool) {
	req, last := link.StatusRequest{View: known}, new(link.Status)
	if w.member != nil { // which only this goroutine sets
		last = w.member.status()
	}
	req.ImagesDigest, req.EndedCount = last.ImagesDigest, last.EndedCount
	askedAt := time.Now()
	var status *link.Status
	var err error
	for range 2 {
		limited, cancel := context.WithTimeout(ctx, g.cfg.DownAfter/2)
		if status, err = link.StatusRoute.Call(limited, w.probe, req); errors.Is(err, context.DeadlineExceeded) {
			err = fmt.Errorf("no answer in %v", g.cfg.DownAfter)
		}
		if cancel(); err == nil || errors.Is(err, syscall.ECONNREFUSED) {
			break
		}
	}
	g.membership.mu.Lock()
	defer g.membership.mu.Unlock()
	if ctx.Err() != nil {
		return false
	}
	if err == nil {
		if status.ImagesDigest == last.ImagesDigest {
			status.Images = last.Images
		}
		err = g.markUp(w, status, askedAt)
	}
	if err != nil && w.err == nil && w.member == nil {
		// Until it has given its ID, its address is its name, as in alerts.
		g.log.Warn("cannot use a node", "node", w.probe.Address, "address", w.probe.Address, "error", err)
	}
	if w.err = err; err != nil && g.markDown(w.member, err) {
		g.publish()
	}
	return err == nil
}

// markUp needs the caller to hold the membership's lock.
func (g *Gateway) markUp(w *watch, status *link.Status, askedAt time.Time) error {
	m := g.membership.members[status.ID]
	if m != nil && m.Address != w.probe.Address && m.isUp() {
		return fmt.Errorf("node %s is at %s already: it is listed twice, or its data directory was copied", m.id, m.Address)
	}
	if m == nil || m.Address != w.probe.Address {
		peer, err := g.cfg.Identity.NewPeer(w.probe.Address, status.ID)
		if err != nil {
			return err
		}
		m = &member{Peer: peer, id: status.ID, claims: link.NewBatcher(link.ClaimsRoute, peer)}
		m.quotas, m.hurry = link.NewBatcher(link.ReserveRoute, peer), make(chan struct{}, 1)
		m.downSince.Store(&w.began)
		g.membership.members[m.id] = m
	}
	if w.member != m {
		g.markDown(w.member, errors.New("another node has its address"))
		w.member = m
	}
	last := m.latest.Swap(status)
	m.askedAt.Store(&askedAt)
	m.startedBy.Store(new(time.Now().Add(-status.Uptime)))
	m.Mend()
	wasDown := m.downSince.Swap(nil) != nil
	if wasDown {
		g.log.Info("a node is up", "node", m.id, "address", m.Address)
	}
	if wasDown || last.Run != status.Run || !slices.Equal(last.Unsteady, status.Unsteady) || !slices.Equal(last.Fenced, status.Fenced) {
		g.publish()
	}
	g.report(status, askedAt, wasDown || last.ImagesDigest != status.ImagesDigest)
	return nil
}

// markDown reports whether the node, which may be nil, was up. The caller holds the membership's lock.
func (g *Gateway) markDown(m *member, why error) bool {
	if m == nil || !m.downSince.CompareAndSwap(nil, new(time.Now())) {
		return false
	}
	m.Cut()
	g.cluster.Close(m.id)
	since := m.downSince.Load()
	time.AfterFunc(g.cfg.LostAfter, func() {
		g.membership.mu.Lock()
		defer g.membership.mu.Unlock()
		if g.member(m.id) == m && m.downSince.Load() == since {
			g.cluster.Remove(m.id)
		}
	})
	g.log.Warn("a node is down", "node", m.id, "address", m.Address, "error", why)
	return true
}

// publish makes a new view. The caller holds the membership's lock.
func (g *Gateway) publish() {
	ms := &g.membership
	maps.DeleteFunc(ms.members, func(_ string, m *member) bool { return !m.isUp() && time.Since(*m.downSince.Load()) > departedLife })
	next := &view{byID: maps.Clone(ms.members), changed: make(chan struct{})}
	for _, id := range slices.Sorted(maps.Keys(ms.members)) {
		if m := ms.members[id]; m.isUp() {
			next.up, next.unsteady = append(next.up, m), append(next.unsteady, m.status().Unsteady...)
			next.fenced = append(next.fenced, m.status().Fenced...)
		}
	}
	next.fenced = slices.Compact(slices.Sorted(slices.Values(next.fenced)))
	for _, w := range ms.watches {
		if w.member == nil && w.began.After(next.silentSince) {
			next.silentSince = w.began
		}
	}
	ms.roster.Observe(g.linkViewOf(next))
	next.unsteady = slices.Compact(slices.Sorted(slices.Values(append(next.unsteady, ms.roster.Unsteady()...))))
	close(g.view.Swap(next).changed)
}

func (g *Gateway) linkView() link.View { return g.linkViewOf(g.view.Load()) }

func (g *Gateway) linkViewOf(v *view) link.View {
	told := link.View{Claiming: time.Since(time.Unix(g.claimedAt.Load(), 0)) < link.Memory}
	for _, m := range v.up {
		told.Nodes = append(told.Nodes, link.Member{ID: m.id, Run: m.status().Run, Address: m.Address, Draining: m.status().Draining})
	}
	return told
}
