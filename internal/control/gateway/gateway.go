// Package gateway is a Service over many nodes. All that it holds is a cache, so any number of replicas may serve one cluster.
package gateway

import (
	"cmp"
	"context"
	"crypto/rand"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/catalog"
	"github.com/sandlot-rl/sandlot/internal/control/link"
	"github.com/sandlot-rl/sandlot/internal/control/placement"
	"github.com/sandlot-rl/sandlot/internal/control/queue"
	"github.com/sandlot-rl/sandlot/internal/duration"
	"github.com/sandlot-rl/sandlot/internal/observe/logs"
	"github.com/sandlot-rl/sandlot/internal/service"
)

// Config configures a Gateway. A zero duration takes its default.
type Config struct {
	Identity *link.Identity
	Logger   *slog.Logger
	// ExportLog, unless nil, gets the lines of every level. It must not wait.
	ExportLog func(api.LogEntry)
	// PollInterval is the pause between two looks at a node.
	PollInterval time.Duration
	// DownAfter is how long a node may be silent before its calls are cut, and LostAfter how much longer before its sandboxes count as lost.
	DownAfter, LostAfter time.Duration
	// MoveAfter is how long a running sandbox must have been idle to be moved.
	MoveAfter time.Duration
	// QueueWait is how long a create may wait for room.
	QueueWait time.Duration
	// OwnMetricsOnly leaves the nodes' series out of Metrics.
	OwnMetricsOnly bool
}

// The usual settings.
const (
	DefaultPollInterval = 250 * time.Millisecond
	DefaultDownAfter    = 2 * time.Second
	DefaultLostAfter    = 30 * time.Second
	DefaultQueueWait    = 20 * time.Second
)

// Gateway implements service.Service.
type Gateway struct {
	cfg   Config
	log   *slog.Logger
	name  string // of this replica
	lines logs.Recent

	closing context.Context
	close   context.CancelFunc
	busy    sync.WaitGroup // what Close waits for

	membership  membership
	cluster     *placement.Cluster // has the nodes that are not lost
	queue       *queue.Queue
	replicas    replicas
	leftBoard   chan struct{}
	moves       moves
	view        atomic.Pointer[view]
	claimedAt   atomic.Int64 // when it last made a lasting claim, in Unix seconds
	names       names
	controllers []func(context.Context)
	meters      meters
	jobs        jobCache
}

var _ service.Service = (*Gateway)(nil)

// New returns a gateway that has no nodes until SetNodes.
func New(cfg Config) *Gateway {
	cfg.PollInterval, cfg.QueueWait = cmp.Or(cfg.PollInterval, DefaultPollInterval), cmp.Or(cfg.QueueWait, DefaultQueueWait)
	cfg.DownAfter, cfg.LostAfter = cmp.Or(cfg.DownAfter, DefaultDownAfter), cmp.Or(cfg.LostAfter, DefaultLostAfter)
	cfg.MoveAfter = cmp.Or(cfg.MoveAfter, DefaultMoveAfter)
	g := &Gateway{cfg: cfg, name: rand.Text()[:8], leftBoard: make(chan struct{})}
	g.log = logs.Tee(cmp.Or(cfg.Logger, slog.New(slog.DiscardHandler)), g.ID(), g.lines.Add, cfg.ExportLog)
	g.closing, g.close = context.WithCancel(context.Background())
	g.startMetrics()
	g.openQueue()
	g.membership.watches, g.membership.members = map[string]*watch{}, map[string]*member{}
	g.view.Store(&view{changed: make(chan struct{})})
	g.names.table = catalog.New()
	g.busy.Go(g.carryNames)
	g.busy.Go(g.followJobs)
	go g.followBoard()
	g.AddController(g.sweepJobsAsLeader)
	g.startMoves()
	return g
}

// Close breaks the calls under way. Sandboxes live on.
func (g *Gateway) Close() {
	g.membership.mu.Lock()
	g.close()
	g.membership.mu.Unlock()
	g.queue.Close()
	<-g.leftBoard
	for _, m := range g.view.Load().byID {
		m.Cut()
	}
	g.busy.Wait()
}

// pause reports whether the time has passed before ctx ended.
func pause(ctx context.Context, d time.Duration) bool { return duration.Sleep(ctx, d) == nil }
