package node

import (
	"context"
	"slices"
	"time"

	"github.com/sandlot-rl/sandlot/internal/catalog"
	"github.com/sandlot-rl/sandlot/internal/control/link"
	"github.com/sandlot-rl/sandlot/internal/duration"
	"github.com/sandlot-rl/sandlot/internal/image/fetch"
)

// A copy that has failed is tried again after a pause, which doubles between these.
const firstCopyPause, lastCopyPause = time.Second, 5 * time.Minute

func (n *Node) isKeeper(key catalog.Key, others []link.Member) bool {
	text, above := key.String(), 0
	own := link.Rank(text, n.data.nodeID)
	for _, m := range others {
		if m.Draining || link.Rank(text, m.ID) <= own {
			continue
		}
		if above++; above == link.Keepers {
			return false
		}
	}
	return true
}

// keep gives the node its own copy of what a key stands for.
func (n *Node) keep(ctx context.Context, key catalog.Key) error {
	switch {
	case !hasStore():
		return errNoStore
	case key.Kind == catalog.Task:
		return n.keepTask(ctx, key.Name)
	case key.Kind == catalog.Image:
		return n.images.Secure(ctx, key.Name)
	}
	lease, err := n.images.Acquire(ctx, key.Name)
	if err != nil {
		return err
	}
	defer lease.Release()
	return lease.Warm(ctx, true)
}

// tendCopies follows the roster and the catalog, and fetches what is pinned or is this node's to keep.
func (n *Node) tendCopies() {
	type retry struct {
		at    time.Time
		pause time.Duration
	}
	var known []link.Member
	var seen catalog.State
	table, due := n.cluster.catalog, map[catalog.Key]retry{}
	for hasStore() && duration.Sleep(n.closing, lookAround) == nil {
		others := n.otherNodes()
		if !n.cluster.heard.Load() {
			continue
		} else if !slices.Equal(others, known) {
			known, seen = others, catalog.State{}
		}
		var changes []catalog.Entry
		changes, seen = table.Since(seen)
		for _, e := range changes {
			if due[e.Key] = (retry{}); e.Kind == catalog.Image {
				due[catalog.Key{Kind: catalog.Pin, Name: e.Name}] = retry{}
			}
		}
		for key, last := range due {
			if time.Now().Before(last.at) {
				continue
			}
			delete(due, key)
			if e := table.Get(key.Kind, key.Name); (key.Kind != catalog.Pin || !e.Stands()) && (!e.IsMade() || !n.isKeeper(key, others)) {
				continue
			}
			err := n.keep(n.closing, key)
			if n.closing.Err() != nil {
				return
			} else if err != nil {
				pause := min(max(2*last.pause, firstCopyPause), lastCopyPause)
				due[key] = retry{time.Now().Add(pause), pause}
				n.log.Warn("cannot fetch what the node is to keep", "what", key.String(), "again_in", pause, "error", err)
			}
		}
	}
}

// followPeers has the image store ask the cluster's nodes for blobs.
func (n *Node) followPeers() {
	for known := []link.Member(nil); duration.Sleep(n.closing, lookAround) == nil; {
		others := n.otherNodes()
		if slices.Equal(others, known) {
			continue
		}
		var peers []fetch.Peer
		for _, m := range others {
			if peer, err := n.link.Load().Identity.Peer(m.Address); err == nil { // a gateway has parsed the address
				peers = append(peers, fetch.Peer{Name: m.Address, Node: peer, ID: m.ID})
			}
		}
		n.images.SetPeers(peers)
		known = others
	}
}
