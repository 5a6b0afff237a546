package trajectory

import (
	"fmt"
	"os"

	"github.com/sandlot-rl/sandlot/api"
)

// All returns a whole trajectory, as Import takes it.
func (l *Log) All(sandboxID string) (events []api.Event, _ error) {
	for req := (api.EventsRequest{Limit: api.MaxPageSize}); ; {
		page, err := l.Read(sandboxID, req)
		if err != nil {
			return nil, err
		}
		if events, req.Cursor = append(events, page.Events...), page.Next; page.Next == "" {
			return events, nil
		}
	}
}

// Import begins a trajectory with another log's events, which keep their numbers and times. It replaces any that the sandbox has here.
func (l *Log) Import(sandboxID string, events []api.Event) error {
	var c chain
	for _, e := range events {
		frame, err := frameOf(sandboxID, e, l.options.Key)
		if err == nil {
			c, err = l.importOne(sandboxID, c, e, frame)
		}
		if err != nil {
			return fmt.Errorf("import a trajectory: %w", err)
		}
	}
	return nil
}

func (l *Log) importOne(id string, c chain, e api.Event, frame []byte) (chain, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return c, os.ErrClosed
	}
	c.seq, c.full = max(e.Seq, c.seq+1), c.full || e.Type == api.EventLimitReached
	r := record{id: id, size: int64(len(frame)), time: e.Time, before: c}
	if err := l.write(&r, frame); err != nil {
		return c, err
	}
	l.note(id, r.chain(), false)
	return r.chain(), nil
}

// End returns the detail of a trajectory's destroyed event, if that is its last.
func (l *Log) End(sandboxID string) string {
	l.mu.Lock()
	_, live := l.live[sandboxID]
	files, recent := reader{dir: l.options.Dir, key: l.options.Key, segments: l.segments}, l.ended
	l.mu.Unlock()
	defer files.close()
	if live {
		return ""
	}
	if last, found, err := files.findEnded(sandboxID, recent); found && err == nil {
		if e, err := files.event(last); err == nil && e.Type == api.EventDestroyed {
			return e.Detail
		}
	}
	return ""
}
