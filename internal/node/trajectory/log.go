// Package trajectory keeps an ordered, durable, bounded log of events for each sandbox.
//
// All sandboxes share one append-only log, cut into segment files. A position is an offset in the
// whole log, and a segment is named by its first. Each record points back to its sandbox's record
// before, so a trajectory is a chain that is found by its last record: in memory while the sandbox
// lives, and afterwards through the index in a segment's header.
package trajectory

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/seal"
)

// What Options gets for a zero field.
const (
	DefaultRetention       = 24 * time.Hour
	DefaultMaxSandboxBytes = 64 << 20
	DefaultMaxTotalBytes   = 8 << 30
)

// Options configures a Log.
type Options struct {
	// Dir is made if missing. The caller keeps other processes out of it.
	Dir string
	// Retention is how long a trajectory can be read after its sandbox is destroyed.
	Retention time.Duration
	// MaxSandboxBytes bounds one trajectory; it is at most half of MaxTotalBytes, which bounds the directory.
	MaxSandboxBytes, MaxTotalBytes int64
	// Key, unless nil, encrypts new events.
	Key    *seal.Key
	Logger *slog.Logger
}

// Log holds every sandbox's trajectory. It is safe for concurrent use.
type Log struct {
	options Options
	dropped atomic.Int64
	stop    chan struct{}
	keeper  sync.WaitGroup

	mu       sync.Mutex
	segments []*segment // oldest first, never empty; the last is active
	active   *os.File
	// bodyStart and end are the positions of the active segment's first record and of its next.
	bodyStart, end int64
	live           map[string]chain
	ended          []indexEntry // since the active segment began
	dirty          bool         // active has writes to sync
	retired        []*os.File   // formerly active, to sync and close
	dirDirty       bool
	complainedAt   time.Time
	closed         bool
}

// chain is the state of one trajectory. Position zero means none.
type chain struct {
	first, last int64
	// anchor is the latest record whose seq is a multiple of anchorEvery.
	anchor     int64
	seq, bytes int64
	full       bool
}

// Open opens or makes the log in options.Dir, and drops what a crash left half written.
func Open(options Options) (*Log, error) {
	if options.Retention < 0 || options.MaxSandboxBytes < 0 || options.MaxTotalBytes < 0 {
		return nil, errors.New("open trajectories: the retention and the sizes may not be negative")
	}
	options.Retention = cmp.Or(options.Retention, DefaultRetention)
	options.MaxTotalBytes = cmp.Or(options.MaxTotalBytes, DefaultMaxTotalBytes)
	options.MaxSandboxBytes = min(cmp.Or(options.MaxSandboxBytes, DefaultMaxSandboxBytes), options.MaxTotalBytes/2)
	options.Logger = cmp.Or(options.Logger, slog.New(slog.DiscardHandler))
	l := &Log{options: options, stop: make(chan struct{}), live: map[string]chain{}}
	if err := l.restore(); err != nil {
		return nil, fmt.Errorf("open trajectories in %s: %w", options.Dir, err)
	}
	l.keeper.Go(l.keep)
	return l, nil
}

// Close syncs the log. It may be repeated; later events are dropped.
func (l *Log) Close() error {
	l.mu.Lock()
	wasClosed := l.closed
	l.closed = true
	l.mu.Unlock()
	if wasClosed {
		return nil
	}
	close(l.stop)
	l.keeper.Wait()
	l.tidy(maxReplayBytes)
	if err := errors.Join(l.sync(), l.active.Close()); err != nil {
		return fmt.Errorf("close trajectories: %w", err)
	}
	return nil
}

// Append adds e to a sandbox's trajectory, setting Seq and Time. Stdin, output and content are raw
// bytes, and nothing that e points to is changed or kept. An event that cannot be written is counted
// in Dropped. Once Append has returned, the event survives the death of this process.
func (l *Log) Append(sandboxID string, e api.Event) {
	frame, err := newFrame(sandboxID, e, l.options.Key)
	l.mu.Lock()
	defer l.mu.Unlock()
	if err == nil {
		err = l.append(sandboxID, e.Type, frame)
	}
	if err != nil {
		l.dropped.Add(1)
		l.complain("dropped a trajectory event", err, "sandbox", sandboxID, "dropped", l.dropped.Load())
	}
}

// append applies the rules of a trajectory's end and of its limit. The caller holds l.mu.
func (l *Log) append(id string, kind api.EventType, frame []byte) error {
	if l.closed {
		return os.ErrClosed
	}
	c, live := l.live[id]
	ended := kind == api.EventDestroyed
	if !live && kind != api.EventCreated {
		// A command's result can arrive just after the destroy that ended it.
		last, found, err := l.findEnded(id)
		if err != nil || found && ended {
			return err
		}
		if found {
			c, ended = last.chain(), true
		}
	}
	var err error
	if kind != api.EventDestroyed && kind != api.EventLost {
		if c.full {
			return nil
		}
		if c.bytes+int64(len(frame)) > l.options.MaxSandboxBytes {
			if frame, err = newFrame(id, api.Event{Type: api.EventLimitReached}, l.options.Key); err != nil {
				return err
			}
			c.full = true
		}
	}
	c.seq++ // also if the write fails, so that the gap shows
	r := record{id: id, size: int64(len(frame)), time: time.Now(), ended: ended, before: c}
	if err = l.write(&r, frame); err == nil {
		c = r.chain()
	}
	l.note(id, c, ended)
	return err
}

// write puts r at the end of the log, and sets its position. The caller holds l.mu.
func (l *Log) write(r *record, frame []byte) error {
	if body := l.end - l.bodyStart; body > 0 && body+r.size > l.segmentBytes() {
		if err := l.roll(); err != nil {
			return err
		}
	}
	if err := l.makeRoom(r.size); err != nil {
		return err
	}
	r.position = l.end
	r.seal(frame)
	offset := l.end - l.activeSegment().start
	if _, err := l.active.WriteAt(frame, offset); err != nil {
		return errors.Join(err, l.active.Truncate(offset))
	}
	l.end += r.size
	l.dirty = true
	return nil
}

// note records where a trajectory now ends. The caller holds l.mu.
func (l *Log) note(id string, c chain, ended bool) {
	if !ended {
		l.live[id] = c
		return
	}
	delete(l.live, id)
	if c.last != 0 {
		l.ended = append(l.ended, indexEntry{hashID(id), c.last})
	}
}

// complain logs at most once in a while, since a full disk fails every event. The caller holds l.mu.
func (l *Log) complain(message string, err error, attrs ...any) {
	if now := time.Now(); now.Sub(l.complainedAt) >= 10*time.Second {
		l.complainedAt = now
		l.options.Logger.Error(message, append(attrs, "error", err)...)
	}
}

// Unfinished lists the sandboxes that have no destroyed event.
func (l *Log) Unfinished() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Sorted(maps.Keys(l.live))
}

// Dropped counts the events that could not be written since Open.
func (l *Log) Dropped() int64 { return l.dropped.Load() }

// Bytes is the size of the log's files.
func (l *Log) Bytes() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.end - l.segments[0].start
}
