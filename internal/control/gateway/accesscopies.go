package gateway

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandlot-rl/sandlot/internal/catalog"
	"github.com/sandlot-rl/sandlot/internal/control/link"
)

const (
	// meetingKey picks the node that every replica asks in each round, and where a change waits for them.
	meetingKey = "access/"
	// maxPatience bounds that wait for a replica which has gone.
	maxPatience = 5 * time.Second
)

// accessCopy is a replica's copy of the table of projects and keys, which every node keeps on its disk.
type accessCopy struct {
	g      *Gateway
	table  *catalog.Table
	isRead atomic.Bool
	// changed is called with each change, before any node learns that this replica has it.
	changed func([]catalog.Entry)

	taking sync.Mutex // held from a merge until changed returns
	links  sync.Map   // *accessLink, by node ID
}

// accessLink is how far a node and the replica have told each other.
type accessLink struct {
	sync.Mutex
	told, heard catalog.State
}

func (c *accessCopy) linkTo(m *member) *accessLink {
	l, _ := c.links.LoadOrStore(m.id, new(accessLink))
	return l.(*accessLink)
}

// exchange needs the caller to hold the link. A change goes to the node alone, and comes back only if the node has stored it.
func (c *accessCopy) exchange(m *member, l *accessLink, change ...catalog.Entry) (news bool, _ error) {
	req := link.AccessRequest{Replica: c.g.name}
	c.taking.Lock()
	if ours, theirs := c.table.State(), m.status().Access; ours.Digest == theirs.Digest {
		l.told, l.heard = ours, theirs
	}
	entries, told := c.table.Since(l.told)
	c.taking.Unlock()
	req.Entries, req.Since = slices.Concat(entries, change), l.heard
	reply, err := link.AccessRoute.Call(c.g.closing, m.Peer, req)
	if err != nil {
		return false, err
	}
	c.taking.Lock()
	defer c.taking.Unlock()
	if won, _ := c.table.Merge(reply.Entries); len(won) > 0 { // a table in memory never fails
		c.changed(won)
	}
	c.isRead.Store(true)
	if now := c.table.State(); now.Digest == reply.State.Digest {
		told = now
	} else if reply.State.Run != l.heard.Run && l.heard.Run != "" {
		told = catalog.State{} // its data may be from a backup
	}
	l.told, l.heard = told, reply.State
	return reply.State != req.Since, nil
}

func (c *accessCopy) exchangeWith(nodes []*member, change ...catalog.Entry) []answer[bool] {
	return each(nodes, func(m *member) (bool, error) {
		l := c.linkTo(m)
		l.Lock()
		defer l.Unlock()
		return c.exchange(m, l, change...)
	})
}

// start returns once the nodes that are up have been read.
func (c *accessCopy) start() {
	if first, err := c.g.nodeFor(meetingKey); err == nil {
		c.exchangeWith([]*member{first}) // so that the rest need not send the same
	}
	c.exchangeWith(c.g.up())
	c.g.busy.Go(func() {
		for pause(c.g.closing, c.g.cfg.PollInterval) {
			c.carry()
		}
	})
}

// carry passes on what other replicas have changed, and what a node has missed.
func (c *accessCopy) carry() {
	meeting, _ := c.g.nodeFor(meetingKey) // nil if none is up
	for _, m := range c.g.up() {
		if l := c.linkTo(m); (m == meeting || m.status().Access.Digest != c.table.State().Digest) && l.TryLock() {
			c.g.busy.Go(func() {
				defer l.Unlock()
				// After a failure the next round tries again. After news, a change may be waiting to hear that it has arrived.
				if news, _ := c.exchange(m, l); news && m == meeting {
					_, _ = c.exchange(m, l)
				}
			})
		}
	}
}

// change returns once the entries are on the disks of the nodes that are up, two at the least if there are two, and in force on every replica.
func (c *accessCopy) change(entries ...catalog.Entry) error {
	for i, e := range entries {
		entries[i].Author, entries[i].Stamp = c.g.name, max(time.Now().UnixNano(), c.table.Get(e.Kind, e.Name).Stamp+1)
	}
	var failure error
	stored := 0
	for _, a := range c.exchangeWith(c.g.up(), entries...) {
		if a.err == nil {
			stored++
		} else if !c.g.wentDown(c.g.closing, a.from, a.err) {
			c.g.log.Warn("a node cannot keep the projects and keys", "node", a.from.id, "error", a.err)
			failure = cmp.Or(failure, fmt.Errorf("node %s: %w", a.from.id, a.err))
		}
	}
	if stored == 0 || stored == 1 && failure != nil {
		return cmp.Or(failure, error(errNoNodes))
	}
	wait := link.AwaitReplicas{Replica: c.g.name, Patience: min(c.g.cfg.DownAfter, maxPatience)}
	ctx, cancel := context.WithTimeout(c.g.closing, 2*wait.Patience)
	defer cancel()
	if err := c.g.atArbiter(ctx, meetingKey, func(_ *view, m *member) error { return errorOf(link.AwaitReplicasRoute.Call(ctx, m.Peer, wait)) }); err != nil {
		c.g.log.Warn("another replica may be late with a change to the projects and keys", "error", err)
	}
	return nil
}
