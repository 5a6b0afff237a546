package gateway

import (
	"cmp"
	"context"
	"crypto/rand"
	"slices"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/singleflight"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/control/link"
	"github.com/sandlot-rl/sandlot/internal/control/placement"
)

// DefaultMoveAfter is the usual Config.MoveAfter.
const DefaultMoveAfter = 5 * time.Second

const (
	// A plan has at most maxMoves, of which movesAtOnce are under way.
	maxMoves, movesAtOnce = 64, 4
	// hintsKept bounds each of a gateway's memories of where things were. A miss costs a few calls.
	hintsKept = 1 << 16
)

// moves is what a gateway remembers of sandboxes and snapshots that are not at their home.
type moves struct {
	lastSeen   *lru.Cache[string, string]     // by a sandbox's ID, a node's
	keepers    *lru.Cache[string, keeperHint] // by a snapshot's ID or name
	delivering singleflight.Group             // fences, by node
}

func (g *Gateway) startMoves() {
	g.moves.lastSeen, _ = lru.New[string, string](hintsKept) // the sizes are valid
	g.moves.keepers, _ = lru.New[string, keeperHint](hintsKept)
	g.AddController(g.emptyDrainingNodes)
	g.busy.Go(g.tendFences)
	g.busy.Go(g.defragment)
}

func (m *member) asLinked() link.Member { return link.Member{ID: m.id, Address: m.Address} }

// canRun reports whether a node could start a sandbox of that shape from a snapshot.
func (m *member) canRun(shape link.Shape, memory bool) bool {
	s := m.status()
	return (s.Encrypted || !shape.Encrypted) && (s.CRIU || !memory) && (shape.Sandbox.Runtime == "" || slices.Contains(s.Runtimes, shape.Sandbox.Runtime))
}

// residentsOf lists a node's sandboxes for the planner. Hibernated ones need no room, and free none.
func (g *Gateway) residentsOf(ctx context.Context, m *member, forRoom bool) (sandboxes []placement.Sandbox, _ error) {
	residents, err := link.ResidentsRoute.Call(ctx, m.Peer, struct{}{})
	if err != nil {
		return nil, err
	}
	for _, r := range *residents {
		like := &r.Shape.Sandbox
		s := placement.Sandbox{ID: r.ID, Paused: r.State != api.StateRunning, Idle: r.Idle, Pinned: r.Stays != nil, Request: placement.Request{
			Job: like.Job, Image: r.Image, Runtime: like.Runtime, Labels: like.NodeLabels, MemoryBytes: like.MemoryMB << 20, CPUs: like.CPUs,
			BestEffort: like.Class == api.ClassBestEffort, Use: placement.Use{MemoryBytes: r.UsedBytes},
		}}
		if r.State == api.StateHibernated {
			s.MemoryBytes, s.Use.MemoryBytes, s.Pinned = 0, 1, s.Pinned || forRoom
		}
		for _, other := range g.up() {
			if !other.canRun(r.Shape, true) || like.CPUs > float64(other.status().CPUs) {
				s.Exclude = append(s.Exclude, other.id)
			}
		}
		sandboxes = append(sandboxes, s)
	}
	return sandboxes, nil
}

func (g *Gateway) movePolicy() placement.MovePolicy {
	return placement.MovePolicy{MinIdle: g.cfg.MoveAfter, MaxMoves: maxMoves}
}

// carryOut returns how many of a plan's moves were made.
func (g *Gateway) carryOut(ctx context.Context, plan placement.Plan) (made int) {
	var mu sync.Mutex
	var group errgroup.Group
	group.SetLimit(movesAtOnce)
	for _, move := range plan.Moves {
		group.Go(func() error {
			err := g.MoveSandbox(ctx, move.Sandbox, move.To, g.cfg.MoveAfter)
			mu.Lock()
			defer mu.Unlock()
			if err == nil {
				made++
			} else if code := api.CodeOf(err); ctx.Err() == nil && code != api.CodeUnavailable && code != api.CodeSandboxNotFound {
				g.log.Warn("could not move a sandbox", "sandbox", move.Sandbox, "from", plan.From, "to", move.To, "code", code) // its detail may be the workload's text
			}
			return nil
		})
	}
	_ = group.Wait() // none fails
	if made > 0 {
		g.refresh(ctx) // or the next plan would count on room that these have taken
	}
	return made
}

// MoveSandbox takes a sandbox to the node with that ID, if it is paused or has been idle for so long. If that fails, it stays where it was.
func (g *Gateway) MoveSandbox(ctx context.Context, id, nodeID string, minIdle time.Duration) error {
	to := g.member(nodeID)
	if to == nil {
		return errNoSuchNode(nodeID)
	}
	if err := g.prepareToHost(ctx, to); err != nil {
		return err
	}
	return errorOf(onSandbox(ctx, g, id, func(from *member) (*struct{}, error) {
		if from == to {
			return nil, errorOf(to.Get(ctx, id))
		}
		return link.MoveRoute.Call(ctx, from.Peer, link.Move{SandboxID: id, From: from.asLinked(), To: to.asLinked(), MinIdle: minIdle})
	}))
}

// prepareToHost sees that a node knows the cluster's jobs and tasks, and which of its sandboxes it has lost.
func (g *Gateway) prepareToHost(ctx context.Context, m *member) error {
	return cmp.Or(g.catchUpJobs(ctx), g.level(m), g.deliverFences(ctx, m))
}

// exclusively runs work once no other replica or call has the key. Should its arbiter change, two may overlap.
func (g *Gateway) exclusively(ctx context.Context, key string, work func() error) error {
	const lease = 10 * time.Second
	mine := link.Claim{Key: key, Value: rand.Text(), TTL: lease}
	defer func() {
		ctx, cancel := context.WithTimeout(g.closing, lease)
		defer cancel()
		_, _ = g.claim(ctx, link.Claim{Key: key, Replace: mine.Value}) // it lapses by itself
	}()
	for {
		found, err := g.claim(ctx, mine)
		if err != nil {
			return err
		} else if found.Value == mine.Value {
			break
		}
		if !pause(ctx, followPause) {
			return ctx.Err()
		}
	}
	held, stop := context.WithCancel(ctx)
	var renewing sync.WaitGroup
	defer renewing.Wait()
	defer stop()
	renewing.Go(func() {
		for pause(held, lease/4) {
			_, _ = g.claim(held, mine) // the next renewal may fare better
		}
	})
	return work()
}
