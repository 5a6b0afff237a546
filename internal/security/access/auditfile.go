package access

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/durable"
)

const (
	// The log is JSON Lines, with the format's version in its name. When it is this large it replaces the older one.
	maxAuditBytes = 32 << 20
	// maxDisorder is how far apart the clocks of gateways that write one file may be.
	maxDisorder = maxSkew * time.Second
)

// AuditFile is an audit log in a folder, which the first entry makes.
type AuditFile struct {
	Dir string
	mu  sync.Mutex
}

func (f *AuditFile) paths() (older, newer string) {
	return filepath.Join(f.Dir, "audit-1.older.jsonl"), filepath.Join(f.Dir, "audit-1.jsonl")
}

// AppendAudit returns once the entry would survive a power cut.
func (f *AuditFile) AppendAudit(entry api.AuditEntry) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	line, err := json.Marshal(entry)
	older, newer := f.paths()
	if info, errStat := os.Stat(newer); errStat != nil {
		err = errors.Join(err, os.MkdirAll(f.Dir, 0o700), durable.Sync(filepath.Dir(f.Dir)))
	} else if info.Size() > maxAuditBytes {
		err = errors.Join(err, os.Rename(newer, older))
	}
	// The line break comes first too, so that a line which a crash has torn spoils no other.
	return errors.Join(err, writeSynced(newer, os.O_APPEND, append(append([]byte{'\n'}, line...), '\n')), durable.Sync(f.Dir))
}

// ReadAudit returns the first count entries whose Seq is above after, in that order.
func (f *AuditFile) ReadAudit(after int64, count int) (entries []api.AuditEntry, _ error) {
	err := f.each(func(entry api.AuditEntry) bool {
		if entry.Seq > after {
			entries = append(entries, entry)
		}
		return len(entries) <= count || count > 0 && entry.Time.Sub(entries[count-1].Time) < 2*maxDisorder
	})
	return FirstOfAudit(entries, count), err
}

// FirstOfAudit puts entries in order, drops copies, and returns up to count.
func FirstOfAudit(entries []api.AuditEntry, count int) []api.AuditEntry {
	slices.SortFunc(entries, func(a, b api.AuditEntry) int { return cmp.Or(cmp.Compare(a.Seq, b.Seq), a.Time.Compare(b.Time)) })
	entries = slices.CompactFunc(entries, func(a, b api.AuditEntry) bool { return a.Seq == b.Seq && a.Time.Equal(b.Time) })
	return entries[:min(len(entries), count)]
}

func (f *AuditFile) each(visit func(api.AuditEntry) (more bool)) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	older, newer := f.paths()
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
