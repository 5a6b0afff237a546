package node

import (
	"cmp"
	"context"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/catalog"
	"github.com/sandlot-rl/sandlot/internal/control/link"
	"github.com/sandlot-rl/sandlot/internal/duration"
	"github.com/sandlot-rl/sandlot/internal/image"
)

const (
	// lookAround is the pause between two looks at the roster and the catalog.
	lookAround = 250 * time.Millisecond
	// answerLimit is how long another node may take over a question that needs no I/O.
	answerLimit = 5 * time.Second
	// rosterLag is far longer than the roster takes to hear what came with an exchange.
	rosterLag = 10 * time.Second
)

// cluster is what a node knows of the others.
type cluster struct {
	catalog *catalog.Table
	// access has the gateways' projects and keys.
	access *catalog.Table
	// exchanging makes an exchange wait until the node has obeyed the one before.
	exchanging sync.Mutex
	// heard says that a gateway has brought the catalog up to date in this run.
	heard    atomic.Bool
	told     atomic.Pointer[toldNodes]
	versions jobVersions
}

type toldNodes struct {
	nodes []link.Member
	at    time.Time
}

func (n *Node) openCatalog() (err error) {
	if n.cluster.catalog, err = catalog.Open(filepath.Join(n.cfg.DataDir, "catalog.db"), n.data.nodeID); err == nil {
		n.cluster.access, err = catalog.Open(filepath.Join(n.cfg.DataDir, "cluster-access.db"), n.data.nodeID)
	}
	return err
}

// obeyCatalog finishes what a crash has kept the stores from doing.
func (n *Node) obeyCatalog() error {
	all, _ := n.cluster.catalog.Since(catalog.State{})
	return n.obey(all)
}

func (n *Node) obey(changes []catalog.Entry) error {
	if len(changes) == 0 {
		return nil
	}
	return firstError(n.images.Obey(changes), n.dropDeletedTasks(changes))
}

// shareStores adds the routes by which images, tasks and trajectories reach every node.
func (n *Node) shareStores(s *link.Server) {
	link.CatalogRoute.Handle(s, n.exchange)
	link.KnowsImageRoute.Handle(s, func(_ context.Context, name string) (*bool, error) { return new(n.images.Knows(name)), nil })
	link.HoldsImageRoute.Handle(s, func(_ context.Context, name string) (*bool, error) {
		return new(n.images.Holds(name, image.Version{})), nil
	})
	link.CheckRemovalRoute.Handle(s, func(_ context.Context, name string) (*struct{}, error) { return nil, n.images.CheckRemoval(name) })
	link.KeepRoute.Handle(s, func(ctx context.Context, key catalog.Key) (*struct{}, error) { return nil, n.keep(ctx, key) })
	link.RolloutPlanRoute.Handle(s, n.planRollouts)
	n.offerImages(s)
	n.offerTasks(s)
	n.offerVersions(s)
	n.shipTrajectories(s)
	n.inBackground(n.tendCopies)
	n.inBackground(n.followPeers)
}

// inBackground starts work that Close waits for, unless the node is stopping.
func (n *Node) inBackground(work func()) {
	if n.enter() == nil {
		go func() {
			defer n.busy.Done()
			work()
		}()
	}
}

func (n *Node) exchange(_ context.Context, req link.CatalogRequest) (*link.CatalogReply, error) {
	if err := n.enter(); err != nil {
		return nil, err
	}
	defer n.busy.Done()
	c := &n.cluster
	c.exchanging.Lock()
	defer c.exchanging.Unlock()
	if len(req.Nodes) > 0 {
		c.told.Store(&toldNodes{req.Nodes, time.Now()})
	}
	won, err := c.catalog.Merge(req.Entries)
	if err = firstError(err, n.obey(won)); err == nil && !c.heard.Load() {
		err = firstError(n.images.ShareOwn(), n.shareOwnTasks())
		c.heard.Store(err == nil)
	}
	reply := new(link.CatalogReply)
	reply.Entries, reply.State = c.catalog.Since(req.Since)
	return reply, err
}

// KnowsImage reports whether a name, spelt as in listings, is of an image here or elsewhere in the cluster.
func (n *Node) KnowsImage(_ context.Context, name string) (bool, error) {
	return n.images.Knows(name), nil
}

// otherNodes returns those that the gateways reach, in order of ID.
func (n *Node) otherNodes() (others []link.Member) {
	if s := n.link.Load(); s != nil {
		others = slices.Clone(s.Roster.Nodes())
	}
	if told := n.cluster.told.Load(); told != nil && time.Since(told.at) < rosterLag {
		others = append(others, told.nodes...)
	}
	slices.SortStableFunc(others, func(a, b link.Member) int { return cmp.Compare(a.ID, b.ID) })
	others = slices.CompactFunc(others, func(a, b link.Member) bool { return a.ID == b.ID })
	return slices.DeleteFunc(others, func(m link.Member) bool { return m.ID == n.data.nodeID })
}

// askNode makes a call at another node, and breaks it once the gateways no longer reach that one.
func (n *Node) askNode(ctx context.Context, m link.Member, call func(context.Context, *link.Peer) error) error {
	peer, err := n.link.Load().Identity.Peer(m.Address)
	if err != nil {
		return err
	}
	listed, cancel := context.WithCancel(api.WithIdempotencyKey(ctx, ""))
	defer cancel()
	go func() {
		for duration.Sleep(listed, lookAround) == nil {
			if !slices.ContainsFunc(n.otherNodes(), func(other link.Member) bool { return other.ID == m.ID }) {
				cancel()
			}
		}
	}()
	if err = call(listed, peer); err != nil && listed.Err() != nil && ctx.Err() == nil {
		return api.Errorf(api.CodeUnavailable, "node %s has stopped answering", m.ID)
	}
	return err
}

// fromHolder calls take with each node that holds something, the quickest to answer first, until that succeeds.
func (n *Node) fromHolder(ctx context.Context, holds func(context.Context, *link.Peer) (*bool, error), take func(context.Context, *link.Peer) error) error {
	asking, cancel := context.WithTimeout(ctx, answerLimit)
	defer cancel()
	others := n.otherNodes()
	holders := make(chan *link.Member, len(others))
	for _, m := range others {
		go func() {
			var holder *link.Member
			_ = n.askNode(asking, m, func(ctx context.Context, peer *link.Peer) error { // a node that fails holds nothing
				held, err := holds(ctx, peer)
				if err == nil && *held {
					holder = &m
				}
				return err
			})
			holders <- holder
		}()
	}
	var err error = api.Errorf(api.CodeUnavailable, "%w", image.ErrNoCopy)
	for range others {
		if m := <-holders; m != nil {
			if err = n.askNode(ctx, *m, take); err == nil || api.CodeOf(err) == api.CodeNodeDiskFull || ctx.Err() != nil {
				break
			}
		}
	}
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}
