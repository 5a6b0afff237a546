package logs

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"time"

	"github.com/sandlot-rl/sandlot/api"
)

const (
	// DefaultBudgetBytes is the disk that a node's log takes, unless it is given another.
	DefaultBudgetBytes = 256 << 20

	// A segment is JSON Lines. Its name has the format's version and its own number.
	segmentName     = "log-1-%010d.jsonl"
	maxSegmentBytes = 4 << 20
	minSegments     = 4

	writeDelay = 200 * time.Millisecond
	maxWaiting = 1 << 15

	// Each search takes a CPU and a segment's memory from the sandboxes, and any key may start one.
	maxSearches = 2
)

// Store keeps lines in a folder, which the first write makes. Past its budget it drops the oldest segment.
type Store struct {
	dir                       string
	segmentBytes, maxSegments int64

	mu      sync.Mutex
	waiting []api.LogEntry
	lost    int
	closed  bool

	writing sync.Mutex // comes before mu
	newest  int64      // the number of the segment that is written; 0 until that is known

	searching chan struct{} // has one for each search that reads
	spans     sync.Map      // by number, of the segments that a search has read whole
}

// NewStore does no I/O, since many nodes live for one command.
func NewStore(dir string, budgetBytes int64) *Store {
	size := max(min(maxSegmentBytes, budgetBytes/minSegments), 1)
	return &Store{dir: dir, segmentBytes: size, maxSegments: max(budgetBytes/size, 1), searching: make(chan struct{}, maxSearches)}
}

// Add is a Sink. Lines are written together, a moment later.
func (s *Store) Add(entry api.LogEntry) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.closed:
	case len(s.waiting) >= maxWaiting:
		s.lost++
	default:
		if s.waiting = append(s.waiting, entry); len(s.waiting) == 1 {
			time.AfterFunc(writeDelay, s.flush)
		}
	}
}

// Close writes what is waiting. Later lines are ignored.
func (s *Store) Close() {
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	s.flush()
}

// flush fails nobody, as when the disk is full. The next that succeeds says how many lines are missing.
func (s *Store) flush() {
	s.writing.Lock()
	defer s.writing.Unlock()
	s.mu.Lock()
	entries, lost := s.waiting, s.lost
	if s.waiting = nil; len(entries) > 0 {
		s.lost = 0
	}
	s.mu.Unlock()
	if len(entries) == 0 {
		return
	}
	var text bytes.Buffer
	encoder := newEncoder(&text)
	if first := entries[0]; lost > 0 {
		_ = encoder.Encode(api.LogEntry{ // it has only plain fields
			Time: first.Time.Add(-1), Level: api.LogWarn, Message: "lines of this log were lost", Node: first.Node, Attributes: map[string]string{"lines": strconv.Itoa(lost)},
		})
	}
	for i := range entries {
		_ = encoder.Encode(&entries[i]) // likewise
	}
	for rest := text.Bytes(); len(rest) > 0; {
		written, err := s.appendSome(rest)
		if err != nil {
			s.mu.Lock()
			s.lost += lost + min(len(entries), bytes.Count(rest, []byte{'\n'}))
			s.mu.Unlock()
			return
		}
		rest, lost = rest[written:], 0
	}
}

func newEncoder(text *bytes.Buffer) *json.Encoder {
	encoder := json.NewEncoder(text)
	encoder.SetEscapeHTML(false)
	return encoder
}

// appendSome writes lines until the segment is full. The caller holds s.writing.
func (s *Store) appendSome(lines []byte) (written int, err error) {
	if s.newest == 0 {
		// Not MkdirAll, which would bring back a data directory that has been removed.
		if err := os.Mkdir(s.dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
			return 0, err
		}
		if err := s.prune(); err != nil {
			return 0, err
		}
	}
	file, err := os.OpenFile(s.path(s.newest), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		s.newest = 0 // the folder may have been cleared
		return 0, err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	info, err := file.Stat()
	if err != nil {
		return 0, err
	}
	room := s.segmentBytes - info.Size()
	if room <= 0 {
		s.newest++
		return 0, s.prune()
	} else if int64(len(lines)) > room {
		lines = lines[:int(room)+bytes.IndexByte(lines[room-1:], '\n')]
	}
	// A line break comes first too, so that a line which a crash has torn spoils no other.
	_, err = file.Write(append([]byte{'\n'}, lines...))
	return len(lines), err
}

// prune finds the newest segment, and removes those that the budget has no room for. The caller holds s.writing.
func (s *Store) prune() error {
	numbers, err := s.segments()
	if err != nil {
		return err
	}
	if s.newest = max(s.newest, 1); len(numbers) > 0 {
		s.newest = max(s.newest, numbers[len(numbers)-1])
	}
	for _, number := range numbers {
		if number <= s.newest-s.maxSegments {
			s.spans.Delete(number)
			err = errors.Join(err, os.Remove(s.path(number)))
		}
	}
	return err
}

func (s *Store) path(number int64) string {
	return filepath.Join(s.dir, fmt.Sprintf(segmentName, number))
}

// segments returns their numbers in order. It passes over other files, such as those of a newer format.
func (s *Store) segments() (numbers []int64, _ error) {
	files, err := os.ReadDir(s.dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, file := range files {
		var number int64
		if _, err := fmt.Sscanf(file.Name(), segmentName, &number); err == nil && file.Name() == fmt.Sprintf(segmentName, number) {
			numbers = append(numbers, number)
		}
	}
	return numbers, err
}
