package gateway

import (
	"cmp"
	"context"
	"crypto/rand"
	mathrand "math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/control/link"
	"github.com/sandlot-rl/sandlot/internal/control/placement"
	"github.com/sandlot-rl/sandlot/internal/control/queue"
	"github.com/sandlot-rl/sandlot/internal/duration"
	"github.com/sandlot-rl/sandlot/internal/service"
)

// maxQueue bounds the calls that wait in one replica, each of which holds a connection.
const maxQueue = 100_000

func (g *Gateway) openQueue() {
	g.cluster = placement.New(placement.Config{Seed: mathrand.Uint64()})
	g.queue = queue.New(g.cluster, queue.Config{MaxWait: g.cfg.QueueWait, MaxQueue: maxQueue})
	g.gauge("queued", "Calls that wait for room at this replica.", nil, func(set func(float64, ...string)) { set(float64(g.queue.Len())) })
	g.gauge("replicas", "Other replicas that this one knows of.", nil, func(set func(float64, ...string)) { set(float64(len(g.replicas.all()))) })
}

// report tells placement of a node's status.
func (g *Gateway) report(s *link.Status, askedAt time.Time, withImages bool) {
	for _, ended := range s.Ended {
		g.cluster.Observe(placement.Run{
			Image: plainName(ended.Image), MemoryBytes: ended.MemoryBytes, CPUs: ended.CPUs,
			Use: placement.Use{MemoryBytes: ended.MemoryUsedBytes, CPUs: ended.CPUsUsed},
		})
	}
	jobs := map[string]int{"": s.Sandboxes}
	for name, count := range s.Jobs {
		jobs[name] = count
		jobs[""] -= count
	}
	if jobs[""] <= 0 {
		delete(jobs, "")
	}
	g.cluster.Update(placement.Status{
		ID: s.ID, AskedAt: askedAt, Closed: s.Draining,
		Zone: s.Labels[link.ZoneLabel], Rack: s.Labels[link.RackLabel], Labels: s.Labels, Runtimes: s.Runtimes,
		MemoryBytes: s.MemoryBytes, BestEffortBytes: s.BestEffortBytes, Overcommit: s.Overcommit, MaxSandboxes: s.MaxSandboxes, CPUs: float64(s.CPUs),
		UsedBytes: s.MemoryUsedBytes, UsedCPUs: s.CPUsUsed, Sandboxes: s.Sandboxes, Jobs: jobs,
		RequestedBytes: s.MemoryRequestedBytes - s.BestEffortRequestedBytes, RequestedBestEffortBytes: s.BestEffortRequestedBytes,
	})
	if withImages {
		images := make([]string, 0, len(s.Images))
		for name := range s.Images {
			images = append(images, plainName(name))
		}
		g.cluster.SetImages(s.ID, images)
	}
}

// sizeOfEach fills in the defaults. It keeps within bounds what only a node refuses.
func (want *demand) sizeOfEach() api.Quota {
	req := &want.sandbox
	return api.Quota{
		Sandboxes: 1, CPUs: min(max(0, cmp.Or(req.CPUs, want.size.CPUs, api.DefaultCPUs)), 1<<20),
		MemoryMB: min(max(0, cmp.Or(req.MemoryMB, want.size.MemoryMB, api.DefaultMemoryMB)), api.MaxMemoryMB),
		DiskMB:   min(max(0, cmp.Or(req.DiskMB, want.size.DiskMB, api.DefaultDiskMB)), api.MaxDiskMB),
	}
}

// patience is how long the call may wait for room.
func (l *launching) patience() time.Duration {
	if deadline := l.want.sandbox.DeadlineSeconds; deadline > 0 && deadline < l.g.cfg.QueueWait.Seconds() {
		return duration.FromSeconds(deadline)
	}
	return l.g.cfg.QueueWait
}

// reserve takes quota for the whole call, unless it has.
func (l *launching) reserve(ctx context.Context) (err error) {
	if l.reserved == nil {
		l.reserved, err = l.g.reserve(ctx, l.want.operation, l.want.sandbox.Labels[api.ProjectLabel], link.Times(l.want.sizeOfEach(), l.count))
	}
	if l.overQuota = nil; api.CodeOf(err) == api.CodeQuotaExceeded {
		l.overQuota = service.AsError(err)
	}
	return err
}

// admit takes quota and room for all that is missing, or no room at all. It returns one part for each node.
func (l *launching) admit(ctx context.Context, mayWait bool) (parts []*piece, err error) {
	if err := l.reserve(ctx); err != nil {
		return nil, err
	}
	partOn := func(node string) *piece {
		i := slices.IndexFunc(parts, func(p *piece) bool { return p.Node == node })
		if i < 0 {
			i, parts = len(parts), append(parts, &piece{part: part{Node: node, Name: rand.Text()[:10]}})
		}
		return parts[i]
	}
	if m := l.want.only; m != nil { // it waits in that node's own queue
		partOn(m.id).Count = l.missing()
		return parts, nil
	}
	req, err := l.request(l.want.sizeOfEach())
	if err != nil {
		return nil, err
	}
	deadline := l.began
	if mayWait {
		deadline = deadline.Add(l.patience())
	}
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	req.Batch = l.missing()
	for i := range req.Batch {
		req.More = i+1 < req.Batch
		grant, err := l.g.queue.Admit(ctx, req)
		if err != nil {
			l.drop(parts)
			return nil, err
		}
		p := partOn(grant.Node)
		p.Count, p.grants = p.Count+1, append(p.grants, grant)
	}
	return parts, nil
}

// plainName makes the usual spellings of an image one, for placement alone.
func plainName(image string) string {
	for _, prefix := range [...]string{"index.docker.io/", "docker.io/", "library/"} {
		image = strings.TrimPrefix(image, prefix)
	}
	return strings.TrimSuffix(image, ":latest")
}
