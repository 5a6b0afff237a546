package access

import (
	"cmp"
	"strconv"
	"time"

	"github.com/sandlot-rl/sandlot/api"
)

// auditStore is an AuditFile, or many.
type auditStore interface {
	AppendAudit(api.AuditEntry) error
	ReadAudit(after int64, count int) ([]api.AuditEntry, error)
}

// Audit adds an entry, and returns once that would survive a power cut.
func (d *Directory) Audit(entry api.AuditEntry) error {
	if d.audit == nil {
		return nil
	}
	d.auditing.Lock()
	defer d.auditing.Unlock()
	entry.Time = time.Now().UTC()
	if d.lastSeq++; d.cluster != nil { // whose replicas share no counter
		d.lastSeq = max(d.lastSeq, entry.Time.UnixMicro())
	}
	entry.Seq = d.lastSeq
	return d.audit.AppendAudit(entry)
}

// AuditLog returns a page of entries, oldest first.
func (d *Directory) AuditLog(limit int, cursor string) (*api.AuditList, error) {
	after, err := strconv.ParseInt(cmp.Or(cursor, "0"), 10, 64)
	if err != nil || limit < 0 || limit > api.MaxPageSize {
		return nil, invalid("limit must be from 1 to %d, and cursor the next of an earlier page", api.MaxPageSize)
	}
	if d.audit == nil {
		return nil, errNoServer
	}
	limit = cmp.Or(limit, api.DefaultPageSize)
	entries, err := d.audit.ReadAudit(after, limit+1)
	list := &api.AuditList{Entries: append([]api.AuditEntry{}, entries[:min(len(entries), limit)]...)}
	if len(entries) > limit {
		list.Next = strconv.FormatInt(entries[limit-1].Seq, 10)
	}
	return list, err
}
