package fetch

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandlot-rl/sandlot/api"
)

const (
	// A peer gets peerLimit for what it has, and ownerLimit for what it must fetch.
	peerLimit  = time.Second
	ownerLimit = 5 * time.Second
	// How long a peer is left alone.
	failurePause = 30 * time.Second
	liarPause    = 10 * time.Minute
	// cachesAsked is how many peers are asked for what they have, before the registry.
	cachesAsked = 3
)

// Node is another node's API.
type Node interface {
	Info(ctx context.Context) (*api.NodeInfo, error)
	ReadBlob(ctx context.Context, req api.BlobRequest) (io.ReadCloser, error)
}

// Peer is a Node and its name in the log.
type Peer struct {
	Name string
	Node Node
	// ID is the node's. If it is empty the node is asked.
	ID string
}

type peer struct {
	Peer
	log *slog.Logger

	greeting           sync.Mutex
	id                 atomic.Pointer[string] // nil until it has answered
	restsUntil, liedAt atomic.Int64
}

func (p *peer) rests() bool { return time.Now().UnixNano() < p.restsUntil.Load() }

func (p *peer) hasLied() bool { return time.Since(time.Unix(0, p.liedAt.Load())) < liarPause }

func (p *peer) shun(pause time.Duration, why error) {
	if pause == liarPause {
		p.liedAt.Store(time.Now().UnixNano())
	} else if p.rests() {
		return
	}
	p.restsUntil.Store(time.Now().Add(pause).UnixNano())
	p.log.Warn("skipping a peer", "peer", p.Name, "for", pause, "error", why)
}

// peers ranks the nodes for each stripe by a hash of their IDs, so all agree on its owner with no talk,
// however they spell each other's addresses.
type peers struct {
	self  string
	log   *slog.Logger
	fixed []*peer
	known atomic.Pointer[[]*peer] // those that were learnt of, and then the fixed ones
}

func (ps *peers) all() []*peer { return *ps.known.Load() }

// SetPeers replaces the peers that were learnt of, which have their IDs. One that stays is remembered as it was. It takes one call at a time.
func (f *Fetcher) SetPeers(learnt []Peer) {
	ps, before := f.peers, map[Peer]*peer{}
	for _, p := range ps.all() {
		before[p.Peer] = p
	}
	var next []*peer
	for _, given := range learnt {
		p := cmp.Or(before[given], &peer{Peer: given, log: ps.log})
		p.id.Store(&p.ID)
		next = append(next, p)
	}
	ps.known.Store(new(append(next, ps.fixed...)))
}

func newPeers(opts Options) *peers {
	ps := &peers{self: opts.NodeID, log: opts.Logger}
	for _, p := range opts.Peers {
		ps.fixed = append(ps.fixed, &peer{Peer: p, log: opts.Logger})
	}
	ps.known.Store(&ps.fixed)
	return ps
}

// greet learns the IDs that are not known yet.
func (ps *peers) greet(ctx context.Context) {
	var greetings sync.WaitGroup
	for _, p := range ps.fixed {
		if p.id.Load() != nil || p.rests() {
			continue
		}
		greetings.Go(func() {
			p.greeting.Lock()
			defer p.greeting.Unlock()
			if p.id.Load() != nil || p.rests() {
				return
			}
			limited, cancel := context.WithTimeout(ctx, peerLimit)
			defer cancel()
			if info, err := p.Node.Info(limited); err == nil {
				p.id.Store(&info.ID)
			} else if ctx.Err() == nil {
				p.shun(failurePause, err)
			}
		})
	}
	greetings.Wait()
}

func score(node, digest string, block int64) uint64 {
	sum := sha256.Sum256(fmt.Appendf(nil, "%s %s %d", node, digest, block/stripeBlocks))
	return binary.BigEndian.Uint64(sum[:])
}

// ranked returns the other nodes that may be asked, best first.
func (ps *peers) ranked(digest string, block int64) []*peer {
	scores, seen := map[*peer]uint64{}, map[string]bool{ps.self: true}
	var usable []*peer
	for _, p := range ps.all() {
		if id := p.id.Load(); id != nil && !seen[*id] {
			if seen[*id] = true; !p.rests() {
				usable, scores[p] = append(usable, p), score(*id, digest, block)
			}
		}
	}
	slices.SortFunc(usable, func(a, b *peer) int { return cmp.Compare(scores[b], scores[a]) })
	return usable
}

// owner returns nil for this node.
func (ps *peers) owner(digest string, block int64) *peer {
	if others := ps.ranked(digest, block); len(others) > 0 && score(*others[0].id.Load(), digest, block) > score(ps.self, digest, block) {
		return others[0]
	}
	return nil
}

// read returns the peer that filled the buffers, or nil.
func (ps *peers) read(ctx context.Context, b Blob, first int64, buffers [][]byte, throughOwner bool) *peer {
	req := api.BlobRequest{Digest: b.Digest, Size: b.Size, Offset: first * BlockBytes}
	for _, buffer := range buffers {
		req.Length += int64(len(buffer))
	}
	fill := func(body io.Reader) (err error) {
		for i := 0; i < len(buffers) && err == nil; i++ {
			_, err = io.ReadFull(body, buffers[i])
		}
		return err
	}
	if owner := ps.owner(b.Digest, first); throughOwner && owner != nil {
		through := req
		through.Repository, through.Anonymous = b.Repository, b.Anonymous
		if owner.ask(ctx, through, ownerLimit, fill) {
			return owner
		}
	}
	return ps.askCaches(ctx, req, first, fill)
}

func (ps *peers) askCaches(ctx context.Context, req api.BlobRequest, block int64, take func(io.Reader) error) *peer {
	others := ps.ranked(req.Digest, block)
	for _, p := range others[:min(len(others), cachesAsked)] {
		if p.ask(ctx, req, peerLimit, take) {
			return p
		}
	}
	return nil
}

func (p *peer) ask(ctx context.Context, req api.BlobRequest, limit time.Duration, take func(io.Reader) error) bool {
	limited, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	body, err := p.Node.ReadBlob(limited, req)
	if err == nil {
		defer body.Close()
		err = take(body)
	}
	if err != nil && ctx.Err() == nil && api.CodeOf(err) != api.CodeImageNotFound {
		p.shun(failurePause, err)
	}
	return err == nil
}
