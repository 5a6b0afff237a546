package logs

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/sandlot-rl/sandlot/api"
)

// span has the times of a segment's lines, which are out of order after a clock has been set back.
type span struct {
	bytes          int64
	oldest, newest time.Time
}

// Search returns one page, which has every line that was added before the call.
func (s *Store) Search(ctx context.Context, q *Query) (*api.LogList, error) {
	select {
	case s.searching <- struct{}{}:
		defer func() { <-s.searching }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	s.flush()
	numbers, err := s.segments()
	if err != nil {
		return nil, fmt.Errorf("read the log: %w", err)
	}
	if q.req.NewestFirst {
		slices.Reverse(numbers)
	}
	var found []api.LogEntry // one more than a page, to know whether there is another
	var text bytes.Buffer
	for _, number := range numbers {
		if err := ctx.Err(); err != nil {
			return nil, err
		} else if s.mayPassOver(number, q, found) {
			continue
		}
		if err := s.read(number, &text); errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return nil, fmt.Errorf("read the log: %w", err)
		}
		entries, span := q.scan(text.Bytes())
		s.spans.Store(number, span)
		found = q.first(append(found, entries...), q.req.Limit+1)
	}
	return q.Merge(&api.LogList{Entries: found}), nil
}

// read replaces the text with a segment's, so that a search of any length needs one buffer.
func (s *Store) read(number int64, text *bytes.Buffer) error {
	file, err := os.Open(s.path(number))
	if err != nil {
		return err
	}
	defer file.Close()
	text.Reset()
	_, err = text.ReadFrom(file)
	return err
}

// mayPassOver reports whether a segment is known to have nothing for the page.
func (s *Store) mayPassOver(number int64, q *Query, found []api.LogEntry) bool {
	remembered, _ := s.spans.Load(number)
	known, isKnown := remembered.(span)
	if info, err := os.Stat(s.path(number)); !isKnown || err != nil || info.Size() != known.bytes {
		return false
	}
	if len(found) > q.req.Limit {
		if last := found[q.req.Limit].Time; q.compareTimes(last, known.oldest) < 0 && q.compareTimes(last, known.newest) < 0 {
			return true
		}
	}
	return !q.overlaps(known.oldest, known.newest)
}

// scan returns a segment's first matches, one more than a page. It decodes only the lines whose time and bytes could match.
func (q *Query) scan(text []byte) (entries []api.LogEntry, whole span) {
	type candidate struct {
		time time.Time
		line []byte
	}
	var candidates []candidate
	needles := q.needles()
	whole.bytes = int64(len(text))
	for line := range bytes.Lines(text) {
		at, ok := timeOf(line)
		if !ok {
			continue
		}
		if whole.oldest.IsZero() || at.Before(whole.oldest) {
			whole.oldest = at
		}
		if at.After(whole.newest) {
			whole.newest = at
		}
		if q.overlaps(at, at) && q.wantsLevelOf(line) && !slices.ContainsFunc(needles, func(needle []byte) bool { return !bytes.Contains(line, needle) }) {
			candidates = append(candidates, candidate{at, line})
		}
	}
	slices.SortFunc(candidates, func(a, b candidate) int { return q.compareTimes(a.time, b.time) })
	for _, c := range candidates {
		var entry api.LogEntry
		if json.Unmarshal(c.line, &entry) == nil && q.matches(&entry) {
			if entries = append(entries, entry); len(entries) > q.req.Limit {
				break
			}
		}
	}
	return entries, whole
}

// wantsLevelOf passes over debug lines, which are nearly all, if those are not wanted.
func (q *Query) wantsLevelOf(line []byte) bool {
	return q.req.Level == api.LogDebug || !bytes.Contains(line, []byte(`Z","level":"debug","message":"`))
}

// needles returns pieces of JSON that a matching line must have.
func (q *Query) needles() (needles [][]byte) {
	for _, wanted := range []string{q.req.SandboxID, q.req.Job, q.req.Text, q.req.Project, q.req.Node} {
		if wanted != "" {
			var quoted bytes.Buffer
			_ = newEncoder(&quoted).Encode(wanted) // it is a string
			needles = append(needles, quoted.Bytes()[1:quoted.Len()-len("\"\n")])
		}
	}
	return needles
}

// timeOf relies on the time being a line's first field.
func timeOf(line []byte) (at time.Time, ok bool) {
	rest, ok := bytes.CutPrefix(line, []byte(`{"time":"`))
	text, _, closed := bytes.Cut(rest, []byte{'"'})
	ok = ok && closed && at.UnmarshalText(text) == nil
	return at, ok
}
