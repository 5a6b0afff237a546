package trajectory

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

const (
	segmentSuffix = ".log"
	// maxSegmentBytes bounds the records of a segment, and so what Open reads after a crash.
	maxSegmentBytes = 32 << 20
	// maxReplayBytes bounds the records that Open reads after a Close.
	maxReplayBytes = 512 << 10
)

type segment struct {
	start int64
	// header is nil until tidy, its only user, has needed it.
	header *header
}

func segmentPath(dir string, start int64) string {
	return filepath.Join(dir, fmt.Sprintf("%016x%s", start, segmentSuffix))
}

func (l *Log) path(s *segment) string { return segmentPath(l.options.Dir, s.start) }

func (l *Log) activeSegment() *segment { return l.segments[len(l.segments)-1] }

// segmentBytes is small enough that dropping a segment costs little of the budget.
func (l *Log) segmentBytes() int64 { return min(l.options.MaxTotalBytes/16, maxSegmentBytes) }

// restore finds the segments and resumes the last sound one.
func (l *Log) restore() error {
	if err := os.MkdirAll(l.options.Dir, 0o700); err != nil {
		return err
	}
	entries, err := os.ReadDir(l.options.Dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		digits, isSegment := strings.CutSuffix(entry.Name(), segmentSuffix)
		if start, err := strconv.ParseUint(digits, 16, 63); isSegment && len(digits) == 16 && err == nil {
			l.segments = append(l.segments, &segment{start: int64(start)})
		}
	}
	for len(l.segments) > 0 {
		err := l.resume()
		if !errors.Is(err, errDamaged) {
			return err
		}
		path := l.path(l.activeSegment())
		l.options.Logger.Warn("dropping a trajectory segment that a crash left incomplete", "path", path)
		if err := os.Remove(path); err != nil {
			return err
		}
		l.segments = l.segments[:len(l.segments)-1]
	}
	return l.roll()
}

// resume replays the last segment and makes it active. It changes nothing if that is errDamaged.
func (l *Log) resume() error {
	s := l.activeSegment()
	data, err := os.ReadFile(l.path(s))
	if err != nil {
		return err
	}
	h, live, err := parseLive(data)
	if err != nil {
		return err
	}
	if n := len(l.segments); n > 1 {
		// A power cut can keep a new segment and lose the end of the one before, which its chains lead through.
		before := l.segments[n-2]
		if info, err := os.Stat(l.path(before)); err == nil && before.start+info.Size() < s.start {
			return errDamaged
		}
	}
	offset := l.replay(h, live, data)
	if torn := int64(len(data)) - offset; torn > 0 {
		l.options.Logger.Warn("dropping the torn end of the trajectory log", "bytes", torn)
		if err := os.Truncate(l.path(s), offset); err != nil {
			return err
		}
	}
	l.active, err = os.OpenFile(l.path(s), os.O_WRONLY, 0)
	return err
}

// replay follows the last segment from its header on, and returns how much of it is sound.
func (l *Log) replay(h header, live map[string]chain, data []byte) int64 {
	s := l.activeSegment()
	s.header, l.live = &h, live
	offset := h.size
	for {
		r, err := parseRecord(data[offset:], s.start+offset)
		if err != nil {
			break
		}
		l.note(r.id, r.chain(), r.ended)
		offset += r.size
	}
	l.bodyStart, l.end = s.start+h.size, s.start+offset
	return offset
}

// roll starts a new active segment. The caller holds l.mu, here and below.
func (l *Log) roll() error {
	h, data := encodeHeader(l.end, l.ended, l.live)
	s := &segment{start: l.end, header: &h}
	if err := l.makeRoom(h.size); err != nil {
		return err
	}
	file, err := os.OpenFile(l.path(s), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	if _, err := file.Write(data); err != nil {
		return errors.Join(err, file.Close(), os.Remove(file.Name()))
	}
	if l.active != nil {
		l.retired = append(l.retired, l.active)
	}
	l.segments, l.active, l.ended = append(l.segments, s), file, nil
	l.end += h.size
	l.bodyStart, l.dirty, l.dirDirty = l.end, true, true
	return nil
}

// makeRoom drops the oldest segments until size more bytes are within the budget.
func (l *Log) makeRoom(size int64) error {
	return l.dropWhile(func() bool { return l.end+size-l.segments[0].start > l.options.MaxTotalBytes })
}

func (l *Log) dropWhile(unwanted func() bool) error {
	for len(l.segments) > 1 && unwanted() {
		if err := os.Remove(l.path(l.segments[0])); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		l.segments = l.segments[1:]
	}
	return nil
}
