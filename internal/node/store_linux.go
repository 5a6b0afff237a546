package node

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/image"
	"github.com/sandlot-rl/sandlot/internal/runtime/native"
	"github.com/sandlot-rl/sandlot/internal/seal"
)

// recordVersion 1 had no settings, snapshots or pauses.
const recordVersion = 2

// record is what outlives the node of one sandbox.
type record struct {
	// reserved, unless nil, is open while a gateway counts the sandbox against its quota. It is not stored.
	reserved <-chan struct{}

	Version int          `json:"version"`
	Sandbox api.Sandbox  `json:"sandbox"`
	Layers  []string     `json:"layers"`
	Box     native.State `json:"box"`
	// Wreck is what the workload did to get the sandbox lost.
	Wreck    string `json:"wreck,omitempty"`
	Priority int    `json:"priority,omitempty"`
	// Origin is the call that made it, by which a repeat finds it though no result was stored.
	Origin []byte `json:"origin,omitempty"`
	// Transient marks one that nobody could come back for, so that a restart ends it.
	Transient bool `json:"transient,omitempty"`
	// Probe marks one of the node's own, such as the health check's or a verifier's. It is not listed, recorded or queued.
	Probe bool `json:"probe,omitempty"`
	// checksHealth marks the probe that is no demand, which would keep an idle pool's nodes warm.
	checksHealth bool

	// Settings are packed by the store.
	Settings []byte `json:"settings,omitempty"`
	// StartedFrom is the snapshot that it was made from, and Base the one under its root now, or that it is hibernated to.
	StartedFrom       string `json:"started_from,omitempty"`
	StartedWithMemory bool   `json:"started_with_memory,omitempty"`
	Base              string `json:"base,omitempty"`
	PausedBy          reason `json:"paused_by,omitempty"`
	// TTLLeft is what it will have once it is no longer parked.
	TTLLeft time.Duration `json:"ttl_left,omitempty"`
	// TTLOnResume is set while a pause has stopped its TTL, and Lifetime is what OnTTL makes that.
	TTLOnResume time.Duration `json:"ttl_on_resume,omitempty"`
	Lifetime    time.Duration `json:"lifetime,omitempty"`
	// Parts are its layers and data sets.
	Parts []image.Part `json:"image_parts,omitempty"`
	Fault loadFault    `json:"fault,omitzero"`
	// Term is zero until it has changed nodes. Against has those that its last restore has fenced.
	Term    int64    `json:"term,omitempty"`
	Against []string `json:"against,omitempty"`
	// Grading is the last one that was begun with an idempotency key, until it ends.
	Grading gradingMark `json:"grading,omitzero"`
}

// store holds the records. It never syncs: the page cache outlasts any crash of the node, and no
// sandbox outlasts a crash of the host. So each boot has a file of its own, and a file that a power
// cut may have torn is never opened.
type store struct {
	db  *bbolt.DB
	now func() time.Time
	key *seal.Key // nil unless the node encrypts

	spending sync.Mutex
	spentIn  int64 // a period
	spent    int   // bytes of output kept in it
}

var sandboxBucket, jobBucket = []byte("sandboxes"), []byte("jobs")

func openStore(dir string, key *seal.Key) (*store, error) {
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	name := "boot-" + strings.TrimSpace(string(boot)) + ".db"
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), "boot-") && entry.Name() != name {
			err = errors.Join(err, os.Remove(filepath.Join(dir, entry.Name())))
		}
	}
	if err != nil {
		return nil, err
	}
	var file *os.File
	db, err := bbolt.Open(filepath.Join(dir, name), 0o600, &bbolt.Options{
		NoSync: true, NoGrowSync: true, NoFreelistSync: true, FreelistType: bbolt.FreelistMapType, InitialMmapSize: 1 << 24,
		OpenFile: func(name string, flag int, mode os.FileMode) (_ *os.File, err error) {
			file, err = os.OpenFile(name, flag, mode)
			return file, err
		},
	})
	if err != nil {
		return nil, fmt.Errorf("open the node's store: %w", err)
	}
	s := &store{db: db, now: time.Now, key: key}
	// The data directory's lock is enough. This one lasts as long as the file is mapped, and a
	// half-made blank shares a killed node's memory, so it would hold up the next node.
	if err := errors.Join(unix.Flock(int(file.Fd()), unix.LOCK_UN), s.keepPendingResults(), s.expireResults()); err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return s, nil
}

func (s *store) close() error { return s.db.Close() }

func (s *store) update(name []byte, change func(*bbolt.Bucket) error) error {
	return typeStoreError(s.db.Update(func(tx *bbolt.Tx) error {
		bucket, err := tx.CreateBucketIfNotExists(name)
		if err != nil {
			return err
		}
		return change(bucket)
	}))
}

func typeStoreError(err error) error {
	switch {
	case errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT):
		return api.Errorf(api.CodeNodeDiskFull, "the node's disk is full: %w", err)
	case errors.Is(err, bolterrors.ErrDatabaseNotOpen):
		return errClosed
	}
	return err
}

func (s *store) put(r record) error {
	r.Version = recordVersion
	return s.putJSON(sandboxBucket, r.Sandbox.ID, r)
}

func (s *store) putJob(r jobRecord) error {
	r.Version = recordVersion
	return s.putJSON(jobBucket, r.Name, r)
}

func (s *store) putJSON(bucket []byte, key string, value any) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return s.update(bucket, func(b *bbolt.Bucket) error { return b.Put([]byte(key), data) })
}

func (s *store) delete(ids ...string) error {
	return s.update(sandboxBucket, func(b *bbolt.Bucket) (err error) {
		for _, id := range ids {
			err = errors.Join(err, b.Delete([]byte(id)))
		}
		return err
	})
}

func (s *store) deleteJob(name string) error {
	return s.update(jobBucket, func(b *bbolt.Bucket) error { return b.Delete([]byte(name)) })
}

// sandboxes returns the records in order of ID.
func (s *store) sandboxes() ([]record, error) {
	return readAll(s, sandboxBucket, func(r record) int { return r.Version })
}

func (s *store) jobs() ([]jobRecord, error) {
	return readAll(s, jobBucket, func(r jobRecord) int { return r.Version })
}

func readAll[T any](s *store, name []byte, version func(T) int) (records []T, err error) {
	err = s.db.View(func(tx *bbolt.Tx) error {
		bucket := tx.Bucket(name)
		if bucket == nil {
			return nil
		}
		return bucket.ForEach(func(key, data []byte) error {
			var r T
			if err := json.Unmarshal(data, &r); err != nil {
				return fmt.Errorf("read record %s of the node's %s: %w", key, name, err)
			}
			if version(r) > recordVersion {
				return fmt.Errorf("record %s of the node's %s has format %d, from a newer Sandlot", key, name, version(r))
			}
			records = append(records, r)
			return nil
		})
	})
	return records, err
}
