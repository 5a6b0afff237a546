package node

import (
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/control/link"
	"github.com/sandlot-rl/sandlot/internal/image/tier"
	"github.com/sandlot-rl/sandlot/internal/service"
	"github.com/sandlot-rl/sandlot/internal/snapshot"
)

// In a cluster, each sandbox's latest periodic snapshot also goes to the tier repository, for another node to restore.
// Each tree is a copy of its own, made once. An index, which the cluster signs, lists them under a tag that has the sandbox's ID.

const (
	backupTagPrefix = "sandbox-"
	backupPurpose   = "backup"
	maxIndexBytes   = 1 << 30
	// backupLife is how long one outlasts a sandbox that went with its host.
	backupLife = 24 * time.Hour
)

type backupIndex struct {
	passport
	// Parcels are the snapshot, and then any that the sandbox started from. Trees has the digest of each one's copy.
	Parcels []*snapshot.Parcel `json:"parcels"`
	Trees   map[string]string  `json:"trees"`
	// TTL is what the sandbox had left.
	TTL time.Duration `json:"ttl"`
}

// backupNote is kept with an index's receipt.
type backupNote struct {
	Trees []string  `json:"trees"`
	At    time.Time `json:"at"`
}

// backups has one worker, so that nothing is discarded under an upload.
type backups struct {
	shelf *tier.Shelf
	wake  chan struct{}

	mu    sync.Mutex
	order []*sandbox
	due   map[*sandbox]*dueBackup // nil to discard it
}

type dueBackup struct {
	record       *record
	ttl          time.Duration
	snap, origin *snapshot.Snapshot // held
}

func (d *dueBackup) release() {
	if d != nil {
		d.snap.Release()
		d.origin.Release()
	}
}

func (n *Node) openBackups() (err error) {
	n.backups.wake, n.backups.due = make(chan struct{}, 1), map[*sandbox]*dueBackup{}
	n.backups.shelf, err = tier.Open(filepath.Join(n.cfg.DataDir, "backups"), n.tierOptions(), n.log)
	return err
}

func (b *backups) close() {
	if b.shelf != nil {
		b.shelf.Close()
	}
}

func (n *Node) makesBackups() bool {
	s := n.link.Load()
	return n.backups.shelf.Accepts() && s != nil && len(s.Roster.Nodes()) > 0
}

// enqueue takes the place of what is still due for the sandbox.
func (b *backups) enqueue(s *sandbox, d *dueBackup) {
	b.mu.Lock()
	old, waiting := b.due[s]
	if b.due[s] = d; !waiting {
		b.order = append(b.order, s)
	}
	b.mu.Unlock()
	old.release()
	b.stir()
}

func (b *backups) stir() {
	select {
	case b.wake <- struct{}{}:
	default:
	}
}

func (b *backups) next() (s *sandbox, d *dueBackup) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.order) > 0 {
		s, d, b.order = b.order[0], b.due[b.order[0]], b.order[1:]
		delete(b.due, s)
	}
	return s, d
}

// backUp needs the caller to hold s.change.
func (n *Node) backUp(s *sandbox, snapshotID string) {
	if !n.makesBackups() {
		return
	}
	if r, snap := s.record.Load(), n.snapshots.Hold(snapshotID); snap != nil {
		s.backedUp = true
		n.backups.enqueue(s, &dueBackup{r, r.ttl(), snap, s.origin.Hold()})
	}
}

// backUpSoon is for a sandbox that has come from another node, whose backup was that node's.
func (n *Node) backUpSoon(s *sandbox) {
	if schedule := s.record.Load().Sandbox.Snapshots; schedule != nil && n.makesBackups() {
		go n.takePeriodic(s, schedule)
	}
}

// dropBackup needs the caller to hold s.change.
func (n *Node) dropBackup(s *sandbox) {
	if s.backedUp || n.backups.shelf.Has(backupTagPrefix+s.id) {
		n.backups.enqueue(s, nil)
	}
}

func (n *Node) tendBackups() {
	ticker := time.NewTicker(sweepInterval)
	defer ticker.Stop()
	for collected := time.Now(); n.closing.Err() == nil; {
		s, due := n.backups.next()
		if s == nil || time.Since(collected) > sweepInterval {
			n.collectBackups()
			collected = time.Now()
		}
		switch {
		case s == nil:
			select {
			case <-n.backups.wake:
			case <-ticker.C:
			case <-n.closing.Done():
			}
		case due == nil:
			n.backups.shelf.Discard(backupTagPrefix + s.id)
		default:
			if err := n.uploadBackup(s.alive, s, due); err != nil && s.alive.Err() == nil {
				n.note(s, api.Event{Type: api.EventSnapshot, Detail: "backup", Error: service.AsError(err)})
				n.logFor(s, slog.LevelWarn, "could not copy a periodic snapshot to the tier repository", "error", err)
			}
			due.release()
		}
	}
}

func (n *Node) uploadBackup(ctx context.Context, s *sandbox, due *dueBackup) error {
	shelf, tag := n.backups.shelf, backupTagPrefix+s.id
	if err := n.checkNotReplaced(ctx, s); err != nil || ctx.Err() != nil {
		return err
	}
	index, err := n.indexOf(due)
	if err != nil {
		return err
	}
	note := backupNote{At: time.Now().UTC()}
	for i, p := range index.Parcels {
		snap := [...]*snapshot.Snapshot{due.snap, due.origin}[i]
		for _, tree := range p.Trees() {
			if index.Trees[tree] != "" {
				continue
			}
			if err := shelf.PutStream(ctx, tree, "", func(ctx context.Context, w io.Writer) error { return snap.Send(ctx, tree, w) }, nil); err != nil {
				return err
			}
			index.Trees[tree], note.Trees = shelf.Digest(tree), append(note.Trees, tree)
		}
	}
	data, err := json.Marshal(index)
	if err != nil {
		return err
	}
	return shelf.PutStream(ctx, tag, tag, func(_ context.Context, w io.Writer) error {
		_, err := w.Write(n.link.Load().Identity.Sign(backupPurpose, data))
		return err
	}, note)
}

func (n *Node) indexOf(due *dueBackup) (index *backupIndex, err error) {
	index = &backupIndex{Trees: map[string]string{}, TTL: due.ttl}
	if index.Parcels, err = n.parcelsOf(due.snap, due.origin); err != nil {
		return nil, err
	}
	p, err := n.passportOf(*due.record)
	if err != nil {
		return nil, err
	}
	index.passport = *p
	index.Record.Term = max(due.record.Term, n.book.get(due.record.Sandbox.ID).Term)
	if i := slices.IndexFunc(index.Events, func(e api.Event) bool { return e.Snapshot != nil && e.Snapshot.ID == due.snap.ID() }); i >= 0 {
		index.Events = index.Events[:i+1]
	}
	return index, nil
}

// checkNotReplaced is the fence for a node that reaches the registry and no gateway.
func (n *Node) checkNotReplaced(ctx context.Context, s *sandbox) error {
	digest, err := n.backups.shelf.Resolve(ctx, backupTagPrefix+s.id)
	if err != nil || digest == "" || digest == n.backups.shelf.Digest(backupTagPrefix+s.id) {
		return err
	}
	index, err := n.readIndex(ctx, s.id, digest)
	if api.CodeOf(err) == api.CodeRegistryUnavailable {
		return err
	} else if err != nil {
		return nil //nolint:nilerr // a good index takes its place
	}
	return n.learn(ctx, []link.Whereabouts{index.whereabouts()})
}

// collectBackups discards what no index needs.
func (n *Node) collectBackups() {
	shelf, needed := n.backups.shelf, map[string]bool{}
	for _, id := range shelf.IDs() {
		var note backupNote
		sandboxID, isIndex := strings.CutPrefix(id, backupTagPrefix)
		if !isIndex || shelf.Note(id, &note) != nil {
			continue
		}
		if w := n.book.get(sandboxID); n.lookup(sandboxID) != nil || time.Since(note.At) < backupLife && (w.Term == 0 || w.Node == n.data.nodeID) {
			for _, tree := range append(note.Trees, id) {
				needed[tree] = true
			}
		}
	}
	for _, id := range shelf.IDs() {
		if !needed[id] {
			shelf.Discard(id)
		}
	}
}
