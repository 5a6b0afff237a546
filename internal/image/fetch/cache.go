package fetch

import (
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
)

const (
	memoryBytes = 64 << 20
	// The memory is given back when nothing has arrived for this long.
	memoryIdle = time.Minute
)

// cache keeps blocks in memory, and on disk if it has a share of that. A failure of the disk is only a miss.
type cache struct {
	memory *lru.Cache[blockID, block]
	idle   *time.Timer

	disk    atomic.Pointer[lru.Cache[blockID, *peer]] // nil without a share
	dir     string
	makeDir func() error
}

func newCache(dir string) *cache {
	c := &cache{dir: dir, makeDir: sync.OnceValue(func() error { return os.Mkdir(dir, 0o700) })}
	c.memory, _ = lru.New[blockID, block](memoryBytes / BlockBytes) // the sizes are valid
	c.idle = time.AfterFunc(memoryIdle, c.memory.Purge)
	return c
}

// Spool keeps up to that much of the blocks on disk from now on, for the peers. Call it once.
func (f *Fetcher) Spool(diskBytes int64) {
	if c := f.cache; diskBytes >= BlockBytes {
		disk, _ := lru.NewWithEvict(int(diskBytes/BlockBytes), func(id blockID, _ *peer) { _ = os.Remove(c.file(id)) })
		c.disk.Store(disk)
	}
}

func (c *cache) file(id blockID) string {
	return filepath.Join(c.dir, fmt.Sprintf("%s-%d-%d", id.digest, id.size, id.number))
}

// recent does no I/O. A block that is missing has no data.
func (c *cache) recent(id blockID) block {
	b, _ := c.memory.Get(id)
	return b.unlessShunned()
}

func (b block) unlessShunned() block {
	if b.from != nil && b.from.hasLied() {
		return block{}
	}
	return b
}

func (c *cache) get(id blockID) block {
	if b := c.recent(id); b.data != nil || c.disk.Load() == nil {
		return b
	}
	if from, found := c.disk.Load().Get(id); found {
		if data, _ := os.ReadFile(c.file(id)); int64(len(data)) == min(BlockBytes, id.size-id.number*BlockBytes) {
			c.keep(id, block{data, from})
			return block{data, from}.unlessShunned()
		}
	}
	return block{}
}

func (c *cache) keep(id blockID, b block) {
	c.memory.Add(id, b)
	c.idle.Reset(memoryIdle)
}

func (c *cache) put(id blockID, b block) {
	if c.keep(id, b); c.disk.Load() != nil && c.makeDir() == nil {
		_ = os.WriteFile(c.file(id), b.data, 0o600) // get notices a short one
		c.disk.Load().Add(id, b.from)
	}
}

func (c *cache) remove(id blockID) {
	if c.memory.Remove(id); c.disk.Load() != nil {
		c.disk.Load().Remove(id)
	}
}

func (c *cache) close() {
	c.idle.Stop()
	_ = os.RemoveAll(c.dir) // the next start clears what is left
}
