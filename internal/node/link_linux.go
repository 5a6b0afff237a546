package node

import (
	"context"
	"net/netip"
	"path/filepath"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/control/link"
	"github.com/sandlot-rl/sandlot/internal/runtime/native"
	"github.com/sandlot-rl/sandlot/internal/security/access"
)

// Join returns the node's end of the link, with its internal routes. Call it once. Sources, if any, are the only addresses answered.
func (n *Node) Join(id *link.Identity, sources []netip.Prefix) *link.Server {
	s := link.NewServer(id, n.data.nodeID, n, sources, n.log)
	n.link.Store(s)
	s.HandleStatus(n.status)
	n.handleMoves(s)
	n.shareStores(s)
	n.handleLaunches(s)
	n.handleScaling(s)
	n.handleJobs(s)
	s.KeepAccess(n.cluster.access, &access.AuditFile{Dir: filepath.Join(n.cfg.DataDir, "cluster-audit")})
	return s
}

func (n *Node) status(ctx context.Context) (*link.Status, error) {
	if n.closing.Err() != nil {
		return nil, errClosed
	}
	info, err := n.Info(ctx)
	if err != nil {
		return nil, err
	}
	status := &link.Status{
		NodeInfo: *info, Labels: n.cfg.Labels, Draining: n.isDraining(), CRIU: n.hasCRIU(), Fenced: n.book.fenced(), Created: n.created.Load(),
		MemoryBytes: n.capacity.admitted, MemoryUsedBytes: n.memoryUsed(), Overcommit: n.cfg.Overcommit,
		CPUsUsed: n.monitor.BusyShare() * float64(native.HostCPUs()), MaxSandboxes: n.maxSandboxes(),
		Images: map[string]string{}, Projects: map[string]api.Quota{}, Jobs: n.countByJob(), JobPriorities: n.jobPriorities(),
		Access: n.cluster.access.State(),
	}
	status.Catalog = n.cluster.catalog.State()
	status.BestEffortBytes = n.capacity.spare
	status.Ended, status.EndedCount = n.ended.report()
	for _, image := range n.images.List() {
		if image.Tier == api.TierDisk {
			status.Images[image.Name] = image.ID
		}
	}
	for _, s := range n.all() {
		view := &s.record.Load().Sandbox
		if !s.visible() {
			continue
		}
		if view.State == api.StateRunning || view.State == api.StatePaused {
			status.MemoryRequestedBytes += view.MemoryMB << 20
			if status.CPUsRequested += view.CPUs; view.Class == api.ClassBestEffort {
				status.BestEffortRequestedBytes += view.MemoryMB << 20
			}
		}
		if project := view.Labels[api.ProjectLabel]; project != "" && !s.record.Load().isReserved() {
			status.Projects[project] = link.Sum(status.Projects[project], sizeOf(view.CPUs, view.MemoryMB, view.DiskMB))
		}
	}
	for _, r := range n.snapshots.Records() {
		if project := r.Labels[api.ProjectLabel]; project != "" {
			status.Projects[project] = link.Sum(status.Projects[project], api.Quota{Snapshots: 1})
		}
	}
	return status, nil
}
