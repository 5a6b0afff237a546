package api

import "time"

// EventType names the kind of an Event. Later releases add more.
type EventType string

// The kinds of event, with the fields that each sets.
const (
	EventCreated        EventType = "created"         // Create, with defaults filled in and its secrets' values empty
	EventExecStarted    EventType = "exec_started"    // ExecID, Exec
	EventProcessStarted EventType = "process_started" // ExecID, Process
	EventExecEnded      EventType = "exec_ended"      // ExecID, and Result or Error; for a process too
	EventStdinWritten   EventType = "stdin_written"   // ExecID, Data, KeepOpen
	EventSignalled      EventType = "signalled"       // ExecID, Detail: the signal, or "cancel"; LeaderOnly
	EventShellClosed    EventType = "shell_closed"    // Detail: its name
	EventFileWritten    EventType = "file_written"    // Data, and Error if it failed
	EventArchiveWritten EventType = "archive_written" // Data, and Error if it failed
	EventDirectoryMade  EventType = "directory_made"  // Change, and Error if it failed
	EventPathMoved      EventType = "path_moved"      // likewise
	EventPathRemoved    EventType = "path_removed"    // likewise
	EventSnapshot       EventType = "snapshot"        // Snapshot; or Error, for a periodic one that failed
	EventForked         EventType = "forked"          // Detail: how many children
	EventReset          EventType = "reset"           // Reset, with the snapshot's ID
	EventPaused         EventType = "paused"          // Detail: requested, idle, lease_lapsed or finding
	EventHibernated     EventType = "hibernated"      // Detail likewise; Error if it failed and was only paused
	EventResumed        EventType = "resumed"         // Detail: requested, used or job_reopened
	EventAdopted        EventType = "adopted"         // by a node that has restarted after a crash
	EventMoved          EventType = "moved"           // Detail: the two nodes
	EventRestored       EventType = "restored"        // Detail likewise, and the Snapshot that it went back to
	EventLost           EventType = "lost"            // Error
	EventFault          EventType = "fault"           // Error: a file of the image could not be loaded
	EventDestroyed      EventType = "destroyed"       // Detail: requested, ttl, idle, job_deleted, lease_lapsed, finding or interrupted
	EventLimitReached   EventType = "limit_reached"   // the trajectory is full; only its end follows

	EventNetworkChanged      EventType = "network_changed"      // Network, unless it is now none
	EventNetworkDenied       EventType = "network_denied"       // Activity: the address or name; Detail: why
	EventProgramStarted      EventType = "program_started"      // ExecID, Activity
	EventConnectionAttempted EventType = "connection_attempted" // likewise
	EventPathOpened          EventType = "path_opened"          // likewise, for a watched path
	EventActivityDropped     EventType = "activity_dropped"     // Activity: the count
	EventFinding             EventType = "finding"              // ExecID, Finding

	EventGraded EventType = "graded" // Reward, or Error
)

// Event is one entry of a sandbox's trajectory.
//
// Unlike elsewhere, Go values hold what the wire does: Encoding says how the stdin in Exec, the
// output in Result and the content in Data are encoded. It is text unless they are a tar, or not UTF-8.
type Event struct {
	Seq        int64           `json:"seq" doc:"Rises with each event of a sandbox."`
	Time       time.Time       `json:"time"`
	Type       EventType       `json:"type"`
	Encoding   Encoding        `json:"encoding,omitempty" doc:"base64 where the stdin, output or content in this event is a tar, or is not UTF-8."`
	Cut        bool            `json:"cut,omitempty" doc:"Something in this event was too large to keep whole."`
	ExecID     string          `json:"exec_id,omitempty"`
	Create     *CreateRequest  `json:"create,omitempty"`
	Exec       *ExecRequest    `json:"exec,omitempty"`
	Process    *ProcessRequest `json:"process,omitempty"`
	Result     *ExecResult     `json:"result,omitempty"`
	Snapshot   *Snapshot       `json:"snapshot,omitempty"`
	Reset      *ResetRequest   `json:"reset,omitempty"`
	Network    *Network        `json:"network,omitempty"`
	Activity   *Activity       `json:"activity,omitempty"`
	Finding    *Finding        `json:"finding,omitempty"`
	Reward     *float64        `json:"reward,omitempty"`
	Data       *WrittenData    `json:"data,omitempty"`
	Change     *PathChange     `json:"change,omitempty"`
	KeepOpen   bool            `json:"keep_open,omitempty"`
	LeaderOnly bool            `json:"leader_only,omitempty"`
	Detail     string          `json:"detail,omitempty"`
	Error      *Error          `json:"error,omitempty"`
}

// WrittenData is an upload.
type WrittenData struct {
	Path    string  `json:"path,omitempty"`
	Mode    *uint32 `json:"mode,omitempty"`
	User    string  `json:"user,omitempty"`
	Bytes   int64   `json:"bytes"`
	SHA256  string  `json:"sha256"`
	Content string  `json:"content,omitempty" doc:"Absent if the event is cut."`

	Attributes map[string]string `json:"attributes,omitempty"`
}

// PathChange is a request to make, move or remove a path.
type PathChange struct {
	Path string `json:"path"`
	To   string `json:"to,omitempty"`
	User string `json:"user,omitempty"`
}

// What an event keeps whole.
const (
	MaxEventInputBytes  = 2 << 20  // a command, its stdin, or an upload
	MaxEventOutputBytes = 64 << 10 // each of stdout and stderr; over that, the head and the tail
)

// EventsRequest selects one page of a trajectory.
type EventsRequest struct {
	// Limit is the most events to return: DefaultPageSize if zero. Large events make a page shorter.
	Limit int
	// Cursor is the Next of the page before, or the Seq of the last event seen.
	Cursor string
	// WaitSeconds is how long to wait for an event if there is none, while the sandbox exists. It is at most MaxWaitSeconds.
	WaitSeconds int
}

// EventList is one page of a trajectory.
type EventList struct {
	Events []Event `json:"events"`
	Next   string  `json:"next" doc:"Cursor of the next page; empty on the last."`
}
