package trajectory

import (
	"context"
	"fmt"
	"io/fs"
	"sort"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/image/tier"
	"github.com/sandlot-rl/sandlot/internal/pattern"
)

const blockBytes, cachedBlocks, cachedLogs = 64 << 10, 256, 8

var nodeIDPattern = pattern.Lazy(`^[a-z0-9]{1,64}$`)

// Archive reads what other nodes have shipped. It is safe for concurrent use.
type Archive struct {
	journals *tier.Journals
	options  Options
	logs     *lru.Cache[string, *Log] // by edition, and good only for read
	blocks   *lru.Cache[blockID, []byte]
}

type blockID struct {
	digest string
	offset int64
}

// NewArchive returns one with the key and the retention of the node's own log.
func NewArchive(own *Log, journals *tier.Journals) *Archive {
	a := &Archive{journals: journals, options: own.options}
	a.logs, _ = lru.New[string, *Log](cachedLogs) // the sizes are valid
	a.blocks, _ = lru.New[blockID, []byte](cachedBlocks)
	return a
}

// Read is Log.Read for the copy of a node's log.
func (a *Archive) Read(ctx context.Context, nodeID, sandboxID string, req api.EventsRequest) (*api.EventList, error) {
	if !nodeIDPattern().MatchString(nodeID) {
		return nil, errNoTrajectory(sandboxID)
	}
	journal, err := a.journals.Open(ctx, journalTag(nodeID), false)
	if err != nil {
		return nil, err
	}
	edition, err := journal.Latest(ctx)
	if err != nil {
		return nil, err
	} else if len(edition.Pieces) == 0 {
		return nil, errNoTrajectory(sandboxID)
	}
	fetch := func(position, size int64) ([]byte, error) {
		return a.fetch(ctx, journal, edition.Pieces, position, size)
	}
	l, known := a.logs.Get(edition.Digest)
	if !known {
		if l, err = a.replay(edition.Pieces, fetch); err != nil {
			return nil, fmt.Errorf("read the trajectories that node %s has shipped: %w", nodeID, err)
		}
		a.logs.Add(edition.Digest, l)
	}
	return l.read(sandboxID, req, fetch)
}

func (a *Archive) replay(pieces []tier.Piece, fetch func(position, size int64) ([]byte, error)) (*Log, error) {
	l := &Log{options: a.options}
	for _, p := range pieces {
		if len(l.segments) == 0 || l.activeSegment().start != p.Segment {
			l.segments = append(l.segments, &segment{start: p.Segment})
		}
	}
	last := pieces[len(pieces)-1]
	data, err := fetch(last.Segment, min(last.End()-last.Segment, 2*maxRecordBytes))
	if err != nil {
		return nil, err
	}
	h, live, err := parseLive(data)
	if err != nil {
		return nil, api.Errorf(api.CodeTierDamaged, "%w", err)
	}
	l.replay(h, live, data)
	return l, nil
}

// fetch is reader.read over pieces.
func (a *Archive) fetch(ctx context.Context, journal *tier.Journal, pieces []tier.Piece, position, size int64) (data []byte, _ error) {
	i := sort.Search(len(pieces), func(i int) bool { return pieces[i].End() > position })
	if i == len(pieces) || pieces[i].Start > position {
		return nil, fs.ErrNotExist
	}
	for segment := pieces[i].Segment; size > 0 && i < len(pieces) && pieces[i].Segment == segment && pieces[i].Start <= position; {
		part, err := a.fetchPart(ctx, journal, pieces[i], position-pieces[i].Start, size)
		if err != nil {
			return nil, err
		}
		data, position, size = append(data, part...), position+int64(len(part)), size-int64(len(part))
		if position == pieces[i].End() {
			i++
		}
	}
	return data, nil
}

// fetchPart returns from one to size bytes. Small reads go by blocks, as a record's neighbours are soon wanted too.
func (a *Archive) fetchPart(ctx context.Context, journal *tier.Journal, p tier.Piece, offset, size int64) ([]byte, error) {
	if size = min(size, p.Size-offset); size > blockBytes {
		data := make([]byte, size)
		return data, journal.Read(ctx, p, offset, data)
	}
	id := blockID{p.Digest, offset - offset%blockBytes}
	block, known := a.blocks.Get(id)
	if length := min(blockBytes, p.Size-id.offset); !known || int64(len(block)) != length {
		block = make([]byte, length)
		if err := journal.Read(ctx, p, id.offset, block); err != nil {
			return nil, err
		}
		a.blocks.Add(id, block)
	}
	block = block[offset-id.offset:]
	return block[:min(size, int64(len(block)))], nil
}
