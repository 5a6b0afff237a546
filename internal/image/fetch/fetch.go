// Package fetch reads parts of registries' blobs through memory, the disk and other nodes.
//
// It moves aligned blocks, so that neighbouring reads and different nodes ask for the same things. A block
// has no digest of its own: each read brings a check, and is repeated from the registry if that fails.
package fetch

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/image/registry"
)

const (
	// BlockBytes is the least that is fetched.
	BlockBytes = 256 << 10
	// A stripe has one owner among the nodes, and is the most that one request asks for.
	stripeBlocks = api.MaxBlobPartBytes / BlockBytes
	stripeBytes  = stripeBlocks * BlockBytes
)

// Blob says where a blob can be had. It is stored as JSON.
type Blob struct {
	Repository string `json:"repository"`
	Digest     string `json:"digest"`
	Size       int64  `json:"size"`
	// Anonymous keeps the node's credentials out of it.
	Anonymous bool `json:"anonymous,omitempty"`
}

// Options configures a Fetcher.
type Options struct {
	Registry *registry.Client
	// NodeID tells this node from its peers, which may list it.
	NodeID string
	Peers  []Peer
	// Dir is for Spool. It is made, and is of no use to a later Fetcher.
	Dir    string
	Logger *slog.Logger
}

// Fetcher is safe for concurrent use.
type Fetcher struct {
	// FromRegistry counts the bytes that no peer has supplied.
	FromRegistry atomic.Int64

	ctx    context.Context
	stop   context.CancelFunc
	work   sync.WaitGroup
	cache  *cache
	origin *origin
	peers  *peers

	mu       sync.Mutex
	arriving map[claim]*transfer
}

// reach is how far a read may go for a block that is not here.
type reach int

const (
	askOwner     reach = iota // the stripe's owner fetches it for all
	askCaches                 // this node is the owner, so no other fetches for it
	onlyRegistry              // nothing else is believed
)

type blockID struct {
	digest string
	size   int64 // so that a manifest which lies about it spoils only its own blocks
	number int64
}

func (b Blob) block(number int64) blockID { return blockID{b.Digest, b.Size, number} }

// claim includes the reach, as two nodes that each took the other for the owner would wait for each other.
type claim struct {
	blob   Blob
	number int64
	reach  reach
}

type block struct {
	data []byte
	from *peer // nil for the registry
}

// transfer is one request, for some blocks of one stripe. It outlasts the reads that wait for it.
type transfer struct {
	first, count int64
	reach        reach
	done         chan struct{}
	blocks       []block
	err          error
}

// New returns a Fetcher that has done no I/O yet.
func New(opts Options) *Fetcher {
	f := &Fetcher{
		cache: newCache(opts.Dir), origin: newOrigin(opts.Registry),
		peers: newPeers(opts), arriving: map[claim]*transfer{},
	}
	f.ctx, f.stop = context.WithCancel(context.Background())
	return f
}

// Close ends the transfers, and empties the caches.
func (f *Fetcher) Close() {
	f.mu.Lock()
	f.stop()
	f.mu.Unlock()
	f.work.Wait()
	f.cache.close()
}

// Read passes the bytes from up to to to check, which must not keep them unless it accepts them.
func (f *Fetcher) Read(ctx context.Context, b Blob, from, to int64, check func([]byte) error) error {
	blocks, err := f.blocks(ctx, b, from, to, askOwner)
	if err != nil || check(join(blocks, from, to)) == nil {
		return err
	}
	f.forget(b, from, to)
	honest, err := f.blocks(ctx, b, from, to, onlyRegistry)
	if err != nil {
		return err
	}
	if err := check(join(honest, from, to)); err != nil {
		f.forget(b, from, to)
		return api.Errorf(api.CodeRegistryUnavailable, "%s served wrong bytes for %s: %w", b.Repository, b.Digest, err)
	}
	for i, suspect := range blocks {
		if suspect.from != nil && string(suspect.data) != string(honest[i].data) {
			suspect.from.shun(liarPause, fmt.Errorf("it sent wrong bytes for %s", b.Digest))
		}
	}
	return nil
}

func (f *Fetcher) forget(b Blob, from, to int64) {
	for number := from / BlockBytes; number*BlockBytes < to; number++ {
		f.cache.remove(b.block(number))
	}
}

func join(blocks []block, from, to int64) []byte {
	skip := from % BlockBytes
	if len(blocks) == 1 {
		return blocks[0].data[skip:][:to-from]
	}
	joined := make([]byte, 0, to-from)
	for _, b := range blocks {
		rest := b.data[skip:]
		joined, skip = append(joined, rest[:min(len(rest), cap(joined)-len(joined))]...), 0
	}
	return joined
}

func (f *Fetcher) blocks(ctx context.Context, b Blob, from, to int64, reach reach) ([]block, error) {
	if from < 0 || from >= to || to > b.Size {
		return nil, api.Errorf(api.CodeInvalidImage, "%s has %d bytes, and none from %d to %d", b.Digest, b.Size, from, to)
	}
	f.peers.greet(ctx)
	first := from / BlockBytes
	blocks := make([]block, (to-1)/BlockBytes-first+1)
	for i := 0; i < len(blocks) && reach != onlyRegistry; i++ {
		blocks[i] = f.cache.get(b.block(first + int64(i)))
	}
	transfers, err := f.request(b, first, blocks, reach)
	for i, t := range transfers {
		if t == nil {
			continue
		}
		select {
		case <-t.done:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
		if t.err != nil {
			return nil, t.err
		}
		blocks[i] = t.blocks[first+int64(i)-t.first]
	}
	return blocks, err
}

var errClosed = api.Errorf(api.CodeUnavailable, "the image store is closed")

// request returns a transfer for each block that is missing, joining those under way.
func (f *Fetcher) request(b Blob, first int64, blocks []block, reach reach) ([]*transfer, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.ctx.Err() != nil {
		return nil, errClosed
	}
	transfers := make([]*transfer, len(blocks))
	var started []*transfer
	var last *transfer
	for i := range blocks {
		c := claim{b, first + int64(i), reach}
		if reach == askOwner && f.peers.owner(b.Digest, c.number) == nil {
			c.reach = askCaches // which is what the peers' requests for it claim
		}
		if blocks[i].data == nil && reach != onlyRegistry {
			blocks[i] = f.cache.recent(b.block(c.number)) // it may have come since the caller looked
		}
		if blocks[i].data != nil {
			continue
		} else if transfers[i] = f.arriving[c]; transfers[i] != nil {
			continue
		}
		if last == nil || last.first+last.count != c.number || c.number%stripeBlocks == 0 {
			last = &transfer{first: c.number, done: make(chan struct{}), reach: c.reach}
			started = append(started, last)
		}
		c.reach = last.reach
		last.count++
		transfers[i], f.arriving[c] = last, last
	}
	for _, t := range started {
		f.work.Go(func() { f.run(b, t) })
	}
	return transfers, nil
}

func (f *Fetcher) run(b Blob, t *transfer) {
	buffers := make([][]byte, t.count)
	var size int64
	for i := range buffers {
		buffers[i] = make([]byte, min(BlockBytes, b.Size-t.first*BlockBytes-size))
		size += int64(len(buffers[i]))
	}
	var from *peer
	if t.reach != onlyRegistry {
		from = f.peers.read(f.ctx, b, t.first, buffers, t.reach == askOwner)
	}
	if from == nil {
		if t.err = f.origin.read(f.ctx, b, t.first*BlockBytes, buffers); t.err == nil {
			f.FromRegistry.Add(size)
		}
	}
	for i := 0; i < len(buffers) && t.err == nil; i++ {
		t.blocks = append(t.blocks, block{buffers[i], from})
		f.cache.put(b.block(t.first+int64(i)), t.blocks[i])
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	for i := range t.count {
		if c := (claim{b, t.first + i, t.reach}); f.arriving[c] == t {
			delete(f.arriving, c)
		}
	}
	close(t.done)
}
