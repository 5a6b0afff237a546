package api

import "time"

// LogLevel is how grave a line of a log is.
type LogLevel string

// The levels, in rising order.
const (
	LogDebug LogLevel = "debug"
	LogInfo  LogLevel = "info"
	LogWarn  LogLevel = "warn"
	LogError LogLevel = "error"
)

// LogEntry is one line of a node's or a gateway's own log. What a sandbox prints is in its trajectory instead.
type LogEntry struct {
	Time       time.Time         `json:"time"`
	Level      LogLevel          `json:"level" enum:"debug,info,warn,error"`
	Message    string            `json:"message"`
	Node       string            `json:"node,omitempty" doc:"The node that wrote it, or that a gateway wrote it about."`
	Gateway    string            `json:"gateway,omitempty" doc:"The replica that wrote it, if no node did."`
	SandboxID  string            `json:"sandbox_id,omitempty"`
	Job        string            `json:"job,omitempty"`
	Project    string            `json:"project,omitempty"`
	TraceID    string            `json:"trace_id,omitempty" doc:"Of the request that led to it, if that was traced."`
	SpanID     string            `json:"span_id,omitempty"`
	Attributes map[string]string `json:"attributes,omitempty"`
}

// LogsRequest selects the lines that match all that is given.
type LogsRequest struct {
	SandboxID, Job, Project string
	// Node is the ID of a node or of a gateway.
	Node string
	// Level is the lowest that is wanted.
	Level LogLevel
	// Text must be in the message, the trace's ID or an attribute's value, in the same case.
	Text string
	// Since is included, and Until is not.
	Since, Until time.Time
	NewestFirst  bool
	// Limit is the page size: DefaultPageSize if zero, at most MaxPageSize.
	Limit  int
	Cursor string
}

// LogList is one page of lines.
type LogList struct {
	Entries []LogEntry `json:"entries"`
	Next    string     `json:"next,omitempty" doc:"The cursor of the next page, if there is one."`
	Missing []string   `json:"missing,omitempty" doc:"The nodes that could not be searched."`
}
