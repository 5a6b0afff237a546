package access

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/durable"
)

// The log is JSON Lines, with the format's version in its name. When it is this large it replaces the older one.
const maxAuditBytes = 32 << 20

func (d *Directory) auditPaths() (older, newer string) {
	return filepath.Join(d.dir, "audit-1.older.jsonl"), filepath.Join(d.dir, "audit-1.jsonl")
}

// Audit adds an entry, and returns once that would survive a power cut.
func (d *Directory) Audit(entry api.AuditEntry) error {
	if d.dir == "" {
		return nil
	}
	d.auditing.Lock()
	defer d.auditing.Unlock()
	d.lastSeq++
	entry.Seq, entry.Time = d.lastSeq, time.Now().UTC()
	line, err := json.Marshal(entry)
	older, newer := d.auditPaths()
	if info, errStat := os.Stat(newer); errStat == nil && info.Size() > maxAuditBytes {
		err = errors.Join(err, os.Rename(newer, older))
	}
	// The line break comes first too, so that a line which a crash has torn spoils no other.
	return errors.Join(err, writeSynced(newer, os.O_APPEND, append(append([]byte{'\n'}, line...), '\n')), durable.Sync(d.dir))
}

func (d *Directory) eachEntry(visit func(api.AuditEntry) (more bool)) error {
	older, newer := d.auditPaths()
	for _, path := range [...]string{older, newer} {
		file, err := os.Open(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return err
		}
		defer file.Close()
		lines := bufio.NewScanner(file)
		for lines.Scan() {
			if entry := new(api.AuditEntry); json.Unmarshal(lines.Bytes(), entry) == nil && !visit(*entry) {
				return nil
			}
		}
		if err := lines.Err(); err != nil {
			return err
		}
	}
	return nil
}

// AuditLog returns a page of entries, oldest first.
func (d *Directory) AuditLog(limit int, cursor string) (*api.AuditList, error) {
	after, err := strconv.ParseInt(cmp.Or(cursor, "0"), 10, 64)
	if err != nil || limit < 0 || limit > api.MaxPageSize {
		return nil, invalid("limit must be from 1 to %d, and cursor the next of an earlier page", api.MaxPageSize)
	}
	if d.dir == "" {
		return nil, errNoServer
	}
	list := &api.AuditList{Entries: []api.AuditEntry{}}
	d.auditing.Lock()
	defer d.auditing.Unlock()
	return list, d.eachEntry(func(entry api.AuditEntry) bool {
		if count := len(list.Entries); count == cmp.Or(limit, api.DefaultPageSize) {
			list.Next = strconv.FormatInt(list.Entries[count-1].Seq, 10)
		} else if entry.Seq > after {
			list.Entries = append(list.Entries, entry)
		}
		return list.Next == ""
	})
}
