package trajectory

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/sandlot-rl/sandlot/api"
)

// maxPageBytes ends a page early, though never before its first event.
const maxPageBytes = 8 << 20

// Read returns one page of a trajectory, oldest first. A cursor is the Seq of the last event seen.
// An event that was dropped, deleted for room or damaged shows as a gap in Seq.
func (l *Log) Read(sandboxID string, req api.EventsRequest) (*api.EventList, error) {
	return l.read(sandboxID, req, nil)
}

func errNoTrajectory(sandboxID string) error {
	return api.Errorf(api.CodeSandboxNotFound, "no trajectory of sandbox %.64q", sandboxID)
}

func (l *Log) read(sandboxID string, req api.EventsRequest, fetch func(position, size int64) ([]byte, error)) (*api.EventList, error) {
	if req.Limit < 0 || req.Limit > api.MaxPageSize {
		return nil, api.Errorf(api.CodeInvalidRequest, "limit must be from 1 to %d", api.MaxPageSize)
	}
	after, err := strconv.ParseInt(cmp.Or(req.Cursor, "0"), 10, 64)
	if err != nil || after < 0 {
		return nil, api.Errorf(api.CodeInvalidRequest, "cursor %.64q is not the next of a page of events", req.Cursor)
	}
	if len(sandboxID) > maxIDBytes {
		return nil, errNoTrajectory(sandboxID)
	}

	l.mu.Lock()
	c, live := l.live[sandboxID]
	files, recent := reader{dir: l.options.Dir, key: l.options.Key, segments: l.segments, fetch: fetch}, l.ended
	l.mu.Unlock()
	defer files.close()

	if !live {
		last, found, err := files.findEnded(sandboxID, recent)
		if err != nil {
			return nil, fmt.Errorf("find a trajectory: %w", err)
		}
		if !found || time.Since(last.time) > l.options.Retention {
			return nil, errNoTrajectory(sandboxID)
		}
		c = last.chain()
	}
	page, err := files.page(sandboxID, c.last, after, cmp.Or(req.Limit, api.DefaultPageSize))
	if err != nil {
		return nil, fmt.Errorf("read a trajectory: %w", err)
	}
	return page, nil
}

// page strides back over the anchors, then reads forwards one stretch between anchors at a time.
func (r *reader) page(id string, last, after int64, limit int) (*api.EventList, error) {
	stretches, err := r.walk(id, last, after, func(c chain) int64 { return c.anchor })
	if err != nil {
		return nil, err
	}
	page := &api.EventList{Events: []api.Event{}}
	var size int64
	for _, stretch := range stretches {
		records, err := r.walk(id, stretch.position, after, func(c chain) int64 { return c.last })
		if err != nil {
			return nil, err
		}
		for _, head := range records {
			size += head.size
			if n := len(page.Events); n == limit || n > 0 && size > maxPageBytes {
				page.Next = strconv.FormatInt(after, 10)
				return page, nil
			}
			e, err := r.event(head)
			if err == nil {
				page.Events = append(page.Events, e)
				after = e.Seq
			} else if !gone(err) {
				return nil, err
			}
		}
	}
	return page, nil
}

// walk follows pointers back from position while seq is above after, and returns the records oldest first.
func (r *reader) walk(id string, position, after int64, back func(chain) int64) ([]record, error) {
	var records []record
	for {
		head, err := r.record(id, position)
		if err != nil && !gone(err) {
			return nil, err
		}
		if err != nil || head.before.seq <= after {
			slices.Reverse(records)
			return records, nil
		}
		records = append(records, head)
		position = back(head.before)
	}
}
