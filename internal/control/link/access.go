package link

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/catalog"
	"github.com/sandlot-rl/sandlot/internal/security/access"
)

const (
	// AccessRoute exchanges entries of the table of projects and keys, which a node keeps for its gateways and does not read.
	AccessRoute Route[AccessRequest, CatalogReply] = "access"
	// AwaitReplicasRoute returns once the other replicas that have asked this node of late have all that it has now.
	AwaitReplicasRoute Route[AwaitReplicas, struct{}] = "await-replicas"
	// AppendAuditRoute and ReadAuditRoute reach the node's part of the gateways' audit log.
	AppendAuditRoute Route[api.AuditEntry, struct{}]    = "append-audit"
	ReadAuditRoute   Route[AuditPage, []api.AuditEntry] = "read-audit"
)

// AccessRequest has what the node may lack.
type AccessRequest struct {
	Replica string          `json:"replica"`
	Entries []catalog.Entry `json:"entries,omitempty"`
	// Since is the State of the node's last reply, all of which the replica now acts on.
	Since catalog.State `json:"since"`
}

// AwaitReplicas is from a replica that has made a change.
type AwaitReplicas struct {
	Replica string `json:"replica"`
	// Patience is how long a replica may be silent before it is taken to have gone.
	Patience time.Duration `json:"patience"`
}

// AuditPage asks for the first Count entries whose Seq is above After.
type AuditPage struct {
	After int64 `json:"after"`
	Count int   `json:"count"`
}

type accessKeeper struct {
	table *catalog.Table

	mu       sync.Mutex
	replicas map[string]replicaSeen
}

type replicaSeen struct {
	has catalog.State
	at  time.Time
}

// KeepAccess adds the routes above.
func (s *Server) KeepAccess(table *catalog.Table, audit *access.AuditFile) {
	k := &accessKeeper{table: table, replicas: map[string]replicaSeen{}}
	AccessRoute.Handle(s, k.exchange)
	AwaitReplicasRoute.Handle(s, k.await)
	AppendAuditRoute.Handle(s, func(_ context.Context, entry api.AuditEntry) (*struct{}, error) { return nil, audit.AppendAudit(entry) })
	ReadAuditRoute.Handle(s, func(_ context.Context, page AuditPage) (*[]api.AuditEntry, error) {
		entries, err := audit.ReadAudit(page.After, max(page.Count, 0))
		return &entries, err
	})
}

func (k *accessKeeper) exchange(_ context.Context, req AccessRequest) (*CatalogReply, error) {
	k.mu.Lock()
	maps.DeleteFunc(k.replicas, func(_ string, seen replicaSeen) bool { return time.Since(seen.at) > time.Minute })
	k.replicas[req.Replica] = replicaSeen{req.Since, time.Now()}
	k.mu.Unlock()
	if _, err := k.table.Merge(req.Entries); err != nil {
		return nil, err
	}
	reply := new(CatalogReply)
	reply.Entries, reply.State = k.table.Since(req.Since)
	return reply, nil
}

func (k *accessKeeper) await(ctx context.Context, req AwaitReplicas) (*struct{}, error) {
	const lookInterval = 5 * time.Millisecond
	due := k.table.State()
	isLevel := func() bool {
		k.mu.Lock()
		defer k.mu.Unlock()
		for name, seen := range k.replicas {
			if name != req.Replica && time.Since(seen.at) < req.Patience && (seen.has.Run != due.Run || seen.has.Seq < due.Seq) {
				return false
			}
		}
		return true
	}
	for !isLevel() {
		select {
		case <-time.After(lookInterval):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return nil, nil
}
