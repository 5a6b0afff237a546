//go:build linux

package lazy

import (
	"context"
	"encoding/binary"
	"os"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	// maxReads bounds the files in a layer's record, and maxRecords the layers that have one.
	maxReads   = 16384
	maxRecords = 50000
	// MaxRecordBytes is the size of the longest record, which is the files' numbers in the index.
	MaxRecordBytes = 4 * maxReads

	// One rollout that searches every file must not make the next fetch all of the layer.
	prefetchShare    = 4
	minPrefetchBytes = 256 << 20

	parallelFiles = 16
)

// Reads returns a layer's record, if there is one.
func (h *Host) Reads(id string) []byte {
	record, _ := os.ReadFile(h.path("reads", id)) // it is only a hint
	return record
}

// SetReads takes over a record from another node. Call it before the layer is armed.
func (h *Host) SetReads(id string, record []byte) {
	_ = os.WriteFile(h.path("reads", id), record[:len(record)/4*4], 0o600)
}

func (c *contents) loadReads() {
	host := c.layer.host
	for number := range slices.Chunk(host.Reads(c.layer.id), 4) {
		if len(number) == 4 && binary.LittleEndian.Uint32(number) < uint32(len(c.files)) {
			c.addRead(&c.files[binary.LittleEndian.Uint32(number)])
		}
	}
	_ = os.Chtimes(host.path("reads", c.layer.id), time.Time{}, time.Now()) // for pruneReads
}

func (c *contents) addRead(f *file) (added bool) {
	if f.read || len(c.reads) >= maxReads {
		return false
	}
	f.read, c.reads = true, append(c.reads, f.number)
	return true
}

func (f *file) noteRead() {
	c := f.contents
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.addRead(f) {
		return
	}
	if record, err := os.OpenFile(c.layer.host.path("reads", c.layer.id), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600); err == nil {
		_, _ = record.Write(binary.LittleEndian.AppendUint32(nil, f.number))
		record.Close()
	}
}

// pruneReads keeps the records that were used last.
func (h *Host) pruneReads() {
	for {
		entries, _ := os.ReadDir(h.path("reads"))
		if excess := len(entries) - maxRecords; excess > 0 {
			used := map[string]time.Time{}
			for _, entry := range entries {
				if info, err := entry.Info(); err == nil {
					used[entry.Name()] = info.ModTime()
				}
			}
			slices.SortFunc(entries, func(a, b os.DirEntry) int { return used[a.Name()].Compare(used[b.Name()]) })
			for _, entry := range entries[:excess] {
				_ = os.Remove(h.path("reads", entry.Name()))
			}
		}
		select {
		case <-time.After(time.Hour):
		case <-h.ctx.Done():
			return
		}
	}
}

// likely returns the files that the layer's maker marked, then those that sandboxes have opened.
func (c *contents) likely() (files []*file) {
	var total int64
	for i := range c.files {
		if total += c.files[i].Size; i < c.hot {
			files = append(files, &c.files[i])
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	room := max(total/prefetchShare, minPrefetchBytes)
	for _, number := range c.reads {
		if f := &c.files[number]; f.Size <= room && int(number) >= c.hot {
			files, room = append(files, f), room-f.Size
		}
	}
	return files
}

// Prefetch is some files of a layer that are not there yet.
type Prefetch struct {
	// Bytes is their compressed size, roughly.
	Bytes int64
	files []*file
}

// Plan chooses the files that are likely to be read, or all of them. The layer must stay in use until they are fetched.
func (l *Layer) Plan(all bool) (Prefetch, error) {
	c, err := l.armed()
	if err != nil {
		return Prefetch{}, err
	}
	var p Prefetch
	if all {
		for i := range c.files {
			p.files = append(p.files, &c.files[i])
		}
	} else {
		p.files = c.likely()
	}
	p.files = slices.DeleteFunc(p.files, (*file).isWhole)
	for _, f := range p.files {
		p.Bytes += f.packedBytes()
	}
	return p, nil
}

func (f *file) packedBytes() int64 { return min(f.Size, f.Chunks[len(f.Chunks)-1].To-f.Chunks[0].From) }

// Run fetches them in order, and tells fetched of each one's share of Bytes.
func (p Prefetch) Run(ctx context.Context, fetched func(bytes int64)) error {
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(parallelFiles)
	for _, f := range p.files {
		if groupCtx.Err() != nil {
			break
		}
		group.Go(func() error {
			err := f.fill(groupCtx)
			if err == nil {
				fetched(f.packedBytes())
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return context.Cause(ctx)
}
