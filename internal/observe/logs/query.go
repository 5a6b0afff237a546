package logs

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sandlot-rl/sandlot/api"
)

var levels = []api.LogLevel{api.LogDebug, api.LogInfo, api.LogWarn, api.LogError}

// position orders the lines of a whole cluster, so one cursor serves every node and replica.
type position struct {
	time   time.Time
	writer string
}

func positionOf(e *api.LogEntry) position { return position{e.Time, cmp.Or(e.Gateway, e.Node)} }

// Query is a request that has been checked.
type Query struct {
	req    api.LogsRequest
	cursor *position
}

// NewQuery checks a request.
func NewQuery(req api.LogsRequest) (*Query, error) {
	req.Limit, req.Level = cmp.Or(req.Limit, api.DefaultPageSize), cmp.Or(req.Level, api.LogDebug)
	switch {
	case req.Limit < 1 || req.Limit > api.MaxPageSize:
		return nil, api.Errorf(api.CodeInvalidRequest, "limit must be from 1 to %d, not %d", api.MaxPageSize, req.Limit)
	case !slices.Contains(levels, req.Level):
		return nil, api.Errorf(api.CodeInvalidRequest, "level must be debug, info, warn or error, not %.64q", req.Level)
	case !req.Until.IsZero() && req.Until.Before(req.Since):
		return nil, api.Errorf(api.CodeInvalidRequest, "until is before since")
	case req.Cursor == "":
		return &Query{req: req}, nil
	}
	digits, writer, found := strings.Cut(req.Cursor, "-")
	nanoseconds, err := strconv.ParseInt(digits, 16, 64)
	if err != nil || !found {
		return nil, api.Errorf(api.CodeInvalidRequest, "cursor %.64q is not the next of an earlier page", req.Cursor)
	}
	return &Query{req, &position{time.Unix(0, nanoseconds), writer}}, nil
}

// compareTimes is negative if a comes first in the reply.
func (q *Query) compareTimes(a, b time.Time) int {
	if q.req.NewestFirst {
		return b.Compare(a)
	}
	return a.Compare(b)
}

func (q *Query) compare(a, b position) int {
	if q.req.NewestFirst {
		a, b = b, a
	}
	return cmp.Or(a.time.Compare(b.time), cmp.Compare(a.writer, b.writer))
}

// overlaps reports whether a line from oldest to newest could match.
func (q *Query) overlaps(oldest, newest time.Time) bool {
	passed := q.cursor != nil && q.compareTimes(oldest, q.cursor.time) < 0 && q.compareTimes(newest, q.cursor.time) < 0
	return !passed && !newest.Before(q.req.Since) && (q.req.Until.IsZero() || oldest.Before(q.req.Until))
}

func (q *Query) matches(e *api.LogEntry) bool {
	req := &q.req
	return q.overlaps(e.Time, e.Time) && (q.cursor == nil || q.compare(*q.cursor, positionOf(e)) < 0) &&
		cmp.Or(req.SandboxID, e.SandboxID) == e.SandboxID && cmp.Or(req.Job, e.Job) == e.Job &&
		(req.Node == "" || req.Node == e.Node || req.Node == e.Gateway) &&
		(req.Project == "" || isOfProject(e, req.Project)) &&
		slices.Index(levels, e.Level) >= slices.Index(levels, req.Level) && mentions(e, req.Text)
}

// isOfProject knows a line about a whole job by the job's name, which starts with its project's.
func isOfProject(e *api.LogEntry, project string) bool {
	if e.Project != "" || e.SandboxID != "" {
		return e.Project == project
	}
	return strings.HasPrefix(e.Job, project+":")
}

func mentions(e *api.LogEntry, text string) bool {
	for _, value := range e.Attributes {
		if strings.Contains(value, text) {
			return true
		}
	}
	return strings.Contains(e.Message, text) || strings.Contains(e.TraceID, text)
}

// first puts entries in order and returns up to count.
func (q *Query) first(entries []api.LogEntry, count int) []api.LogEntry {
	slices.SortFunc(entries, func(a, b api.LogEntry) int { return q.compare(positionOf(&a), positionOf(&b)) })
	return entries[:min(len(entries), count)]
}

// Merge makes one page of those that several writers have given for this query.
func (q *Query) Merge(pages ...*api.LogList) *api.LogList {
	entries, more := []api.LogEntry{}, false
	for _, page := range pages {
		entries, more = append(entries, page.Entries...), more || page.Next != ""
	}
	list := &api.LogList{Entries: q.first(entries, q.req.Limit)}
	if count := len(list.Entries); count > 0 && (more || count < len(entries)) {
		last := positionOf(&list.Entries[count-1])
		list.Next = fmt.Sprintf("%016x-%s", last.time.UnixNano(), last.writer)
	}
	return list
}
