package gateway

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/catalog"
	"github.com/sandlot-rl/sandlot/internal/control/link"
	"github.com/sandlot-rl/sandlot/internal/security/access"
)

// auditCopies is how many nodes get each entry of the audit log.
const auditCopies = 3

var _ access.Cluster = (*Gateway)(nil)

// AppendAudit fails only if no node takes the entry.
func (g *Gateway) AppendAudit(entry api.AuditEntry) error {
	var failure error
	stored := 0
	for rest := g.ranked(catalog.Key{Kind: "audit"}); len(rest) > 0 && stored < auditCopies; {
		next := rest[:min(len(rest), auditCopies-stored)]
		for _, a := range each(next, func(m *member) (*struct{}, error) { return link.AppendAuditRoute.Call(g.closing, m.Peer, entry) }) {
			if failure = cmp.Or(failure, a.err); a.err == nil {
				stored++
			}
		}
		rest = rest[len(next):]
	}
	if stored == 0 {
		return cmp.Or(failure, error(errNoNodes))
	}
	return nil
}

// ReadAudit asks all nodes, as those that get the entries change with the cluster.
func (g *Gateway) ReadAudit(after int64, count int) ([]api.AuditEntry, error) {
	answers, err := gather(g.closing, g, func(m *member) (*[]api.AuditEntry, error) {
		return link.ReadAuditRoute.Call(g.closing, m.Peer, link.AuditPage{After: after, Count: count})
	})
	var entries []api.AuditEntry
	for _, a := range answers {
		entries = slices.Concat(entries, *a.value)
	}
	return access.FirstOfAudit(entries, count), err
}

// TakeNonce claims it, so that a signed request works on one replica only.
func (g *Gateway) TakeNonce(ctx context.Context, nonce string, keep time.Duration) (first bool, _ error) {
	mine := link.Claim{Key: fmt.Sprintf("nonce/%.16x", sha256.Sum256([]byte(nonce))), Value: rand.Text()[:10], TTL: keep}
	found, err := g.claim(ctx, mine)
	return found.Value == mine.Value, err
}
