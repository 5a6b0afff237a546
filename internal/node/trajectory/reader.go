package trajectory

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"sort"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/seal"
)

// reader reads by position with one descriptor. It needs no lock: records never change, and a
// segment that is deleted meanwhile reads as gone.
type reader struct {
	dir      string
	key      *seal.Key
	segments []*segment
	current  *segment
	file     *os.File
	// fetch, unless nil, reads in place of the files.
	fetch func(position, size int64) ([]byte, error)
}

// gone reports whether err means that the data no longer exists, so that trying again cannot help.
func gone(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, errDamaged) }

func (r *reader) close() {
	if r.file != nil {
		r.file.Close()
		r.file, r.current = nil, nil
	}
}

// read returns up to size bytes: fewer at the end of a segment.
func (r *reader) read(position, size int64) ([]byte, error) {
	if r.fetch != nil {
		return r.fetch(position, size)
	}
	i := sort.Search(len(r.segments), func(i int) bool { return r.segments[i].start > position }) - 1
	if i < 0 {
		return nil, fs.ErrNotExist
	}
	if s := r.segments[i]; s != r.current {
		r.close()
		file, err := os.Open(segmentPath(r.dir, s.start))
		if err != nil {
			return nil, err
		}
		r.file, r.current = file, s
	}
	data := make([]byte, size)
	n, err := r.file.ReadAt(data, position-r.current.start)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	return data[:n], nil
}

func (r *reader) header(s *segment) (header, error) {
	data, err := r.read(s.start, atIndex)
	if err != nil {
		return header{}, err
	}
	return parseHeader(data)
}

// record reads the head of a record, which must be that sandbox's.
func (r *reader) record(id string, position int64) (record, error) {
	if position == 0 {
		return record{}, fs.ErrNotExist
	}
	data, err := r.read(position, int64(atID+len(id)))
	if err != nil {
		return record{}, err
	}
	head, err := parseHead(data, position)
	if err != nil || head.id != id {
		return record{}, errDamaged
	}
	return head, nil
}

func (r *reader) event(head record) (api.Event, error) {
	data, err := r.read(head.position, head.size)
	if err != nil {
		return api.Event{}, err
	}
	return parseEvent(data, head.position, r.key)
}

// findEnded returns the last record of an ended trajectory, looking in recent and then in each index, newest first.
func (r *reader) findEnded(id string, recent []indexEntry) (last record, found bool, err error) {
	hash := hashID(id)
	for _, entry := range slices.Backward(recent) {
		if entry.hash == hash {
			if last, err = r.record(id, entry.position); !gone(err) {
				return last, err == nil, err
			}
		}
	}
	for _, s := range slices.Backward(r.segments[1:]) {
		if last, err = r.searchIndex(s, id); !gone(err) {
			return last, err == nil, err
		}
	}
	return record{}, false, nil
}

func (r *reader) searchIndex(s *segment, id string) (record, error) {
	h, err := r.header(s)
	if err != nil {
		return record{}, err
	}
	entryAt := func(i int) indexEntry {
		data, readErr := r.read(s.start+atIndex+int64(i)*indexEntryBytes, indexEntryBytes)
		if len(data) < indexEntryBytes {
			err = errors.Join(err, readErr)
			return indexEntry{}
		}
		return indexEntry{le.Uint64(data), int64(le.Uint64(data[8:]))}
	}
	hash, count := hashID(id), int(h.indexEntries)
	for i := sort.Search(count, func(i int) bool { return entryAt(i).hash >= hash }); i < count; i++ {
		entry := entryAt(i)
		if entry.hash != hash {
			break
		}
		if last, err := r.record(id, entry.position); !gone(err) {
			return last, err
		}
	}
	if err != nil {
		return record{}, err
	}
	return record{}, fs.ErrNotExist
}

// findEnded is the reader's, for a caller that holds l.mu.
func (l *Log) findEnded(id string) (last record, found bool, err error) {
	files := reader{dir: l.options.Dir, segments: l.segments}
	defer files.close()
	return files.findEnded(id, l.ended)
}
