package trajectory

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"

	"github.com/sandlot-rl/sandlot/internal/image/tier"
)

func journalTag(nodeID string) string { return nodeID + "-trajectory" }

// Shipper keeps a copy of a log's bytes, as they are, in the tier repository. It takes one call at a time.
type Shipper struct {
	log      *Log
	journals *tier.Journals
	tag      string

	shipped *tier.Edition // nil until the repository has been asked
	// pieces have been uploaded, though perhaps not published.
	pieces []tier.Piece
}

// NewShipper returns one for a node's log.
func NewShipper(l *Log, journals *tier.Journals, nodeID string) *Shipper {
	return &Shipper{log: l, journals: journals, tag: journalTag(nodeID)}
}

// extents returns each segment as one piece with no digest.
func (l *Log) extents() (extents []tier.Piece) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for i, s := range l.segments {
		end := l.end
		if i+1 < len(l.segments) {
			end = l.segments[i+1].start
		}
		extents = append(extents, tier.Piece{Segment: s.start, Start: s.start, Size: end - s.start})
	}
	return extents
}

// Ship makes the copy what the log is now. If that has not changed it does no I/O.
func (s *Shipper) Ship(ctx context.Context) error {
	extents := s.log.extents()
	if s.shipped != nil && len(s.shipped.Pieces) > 0 {
		if has := s.shipped.Pieces; has[0].Start == extents[0].Start && has[len(has)-1].End() == extents[len(extents)-1].End() {
			return nil
		}
	}
	journal, err := s.journals.Open(ctx, s.tag, true)
	if err != nil {
		return err
	}
	if s.shipped == nil {
		latest, err := journal.Latest(ctx)
		if err != nil {
			return err
		}
		// A power cut may have taken the end of the log since, so only whole segments that others follow are the same.
		s.shipped, s.pieces = &tier.Edition{Digest: latest.Digest}, slices.DeleteFunc(latest.Pieces, func(p tier.Piece) bool {
			p.Digest = ""
			return !slices.Contains(extents[:max(0, len(extents)-2)], p)
		})
	}
	s.pieces = slices.DeleteFunc(s.pieces, func(p tier.Piece) bool { return p.Segment < extents[0].Segment })
	for i, extent := range extents {
		if err := s.upload(ctx, journal, extent, i+1 < len(extents)); err != nil {
			return err
		}
	}
	next, err := journal.Publish(ctx, slices.Clone(s.pieces))
	if err != nil {
		s.shipped = nil // the registry may have collected pieces that it had
		return err
	}
	old := *s.shipped
	if s.shipped = &next; old.Digest == "" || old.Digest == next.Digest {
		return nil
	}
	return journal.Withdraw(ctx, old)
}

// upload leaves a finished segment in one piece. A new piece of the last takes in those before it that are no more than
// twice its size, so there are few, and no byte is sent often.
func (s *Shipper) upload(ctx context.Context, journal *tier.Journal, extent tier.Piece, finished bool) error {
	indexOf := func(position int64) int {
		i, _ := slices.BinarySearchFunc(s.pieces, position, func(p tier.Piece, position int64) int { return cmp.Compare(p.Start, position) })
		return i
	}
	first, end := indexOf(extent.Start), indexOf(extent.End())
	piece, kept := extent, end
	if end > first {
		piece.Start = s.pieces[end-1].End()
	}
	if piece.Start == extent.End() && (!finished || end-first == 1) {
		return nil
	}
	for ; kept > first && (finished || s.pieces[kept-1].Size <= 2*(extent.End()-piece.Start)); kept-- {
		piece.Start = s.pieces[kept-1].Start
	}
	piece.Size = extent.End() - piece.Start
	file, err := os.Open(segmentPath(s.log.options.Dir, extent.Segment))
	if errors.Is(err, fs.ErrNotExist) {
		return nil // it has just expired
	} else if err != nil {
		return err
	}
	defer file.Close()
	data := make([]byte, piece.Size)
	if _, err := file.ReadAt(data, piece.Start-piece.Segment); err != nil && !errors.Is(err, io.EOF) { // what is missing reads as damaged, as it does here
		return err
	}
	if piece.Digest, err = journal.Put(ctx, data); err == nil {
		s.pieces = slices.Replace(s.pieces, kept, end, piece)
	}
	return err
}
