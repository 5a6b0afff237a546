package access

import (
	"context"
	"time"

	"github.com/sandlot-rl/sandlot/api"
)

// Cluster is what the replicas of a gateway share beside their Store: the audit log, as in an AuditFile, and the signatures that they have taken.
type Cluster interface {
	auditStore
	// TakeNonce reports whether no replica has taken the nonce in the time that each is kept.
	TakeNonce(ctx context.Context, nonce string, keep time.Duration) (first bool, err error)
}

// OpenReplica returns the directory of one of a gateway's replicas.
func OpenReplica(store Store, cluster Cluster, adminKey string) *Directory {
	d := New(adminKey)
	d.store, d.cluster, d.audit = store, cluster, cluster
	store.Follow(d.follow)
	return d
}

// Unknown returns the refusal of a key that is not known, unless the store has yet to be read: that key may well be right.
func (d *Directory) Unknown(refusal error) error {
	if late, is := d.store.(interface{ IsRead() bool }); is && !late.IsRead() {
		return api.Errorf(api.CodeUnavailable, "the gateway knows only the admin key until one of its nodes answers")
	}
	return refusal
}
