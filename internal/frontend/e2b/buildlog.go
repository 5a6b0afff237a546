package e2b

import (
	"cmp"
	"fmt"
	"math"
	"net/http"
	"strings"
	"sync"
	"time"
)

const statusWaiting, statusBuilding, statusReady, statusError = "waiting", "building", "ready", "error"

// maxOutputBytes is how much of its commands' output a build keeps, with entryBytes more for each line.
const maxOutputBytes, entryBytes = 1 << 20, 80

type logEntry struct {
	Timestamp time.Time `json:"timestamp"`
	Level     string    `json:"level"`
	Message   string    `json:"message"`
	Step      string    `json:"step,omitempty"`
}

type reason struct {
	Message string `json:"message"`
	Step    string `json:"step,omitempty"`
}

// buildLog is what a build shows of itself. Entries are only added, since the SDKs count those that they have read.
type buildLog struct {
	mu      sync.Mutex
	status  string // empty while it waits
	reason  *reason
	entries []logEntry
	step    string
	partial string // output since the last line feed
	output  int
}

// begin is true for its first caller.
func (l *buildLog) begin() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	waiting := l.status == ""
	l.status = cmp.Or(l.status, statusBuilding)
	return waiting
}

func (l *buildLog) end(why *reason) {
	if why != nil {
		l.say("error", why.Step, "Build failed: %s", why.Message)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.status, l.reason = statusReady, why; why != nil {
		l.status = statusError
	}
}

// say also sets the step of the output that follows.
func (l *buildLog) say(level, step, format string, args ...any) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.partial != "" {
		l.endLine()
	}
	l.step = step
	l.add(level, fmt.Sprintf(format, args...))
}

func (l *buildLog) write(output string) {
	const longestLine = 4096
	l.mu.Lock()
	defer l.mu.Unlock()
	for line := range strings.Lines(output) {
		if l.partial += line; strings.HasSuffix(line, "\n") || len(l.partial) > longestLine {
			l.endLine()
		}
	}
}

// endLine needs l.mu, as add does.
func (l *buildLog) endLine() {
	line := l.partial
	if l.partial = ""; l.output > maxOutputBytes {
		return
	}
	l.add("info", strings.Clone(strings.TrimRight(line, "\r\n")))
	if l.output += len(line) + entryBytes; l.output > maxOutputBytes {
		l.add("warn", fmt.Sprintf("The rest of the commands' output is left out: a build keeps %d MiB", maxOutputBytes>>20))
	}
}

func (l *buildLog) add(level, message string) {
	l.entries = append(l.entries, logEntry{time.Now().UTC(), level, message, l.step})
}

type buildStatus struct {
	TemplateID string     `json:"templateID"`
	BuildID    string     `json:"buildID"`
	Status     string     `json:"status"`
	Logs       []string   `json:"logs"`
	LogEntries []logEntry `json:"logEntries"`
	Reason     *reason    `json:"reason,omitempty"`
}

func (l *buildLog) fill(status *buildStatus, offset, limit int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	status.Status, status.Reason = cmp.Or(l.status, statusWaiting), l.reason
	rest := l.entries[min(offset, len(l.entries)):]
	for _, entry := range rest[:min(limit, len(rest))] {
		status.LogEntries = append(status.LogEntries, entry)
		status.Logs = append(status.Logs, "["+entry.Timestamp.Format(time.RFC3339)+"] "+entry.Message)
	}
}

func (c *call) buildStatus() error {
	const longestPage = 1000
	offset, errOffset := c.queryNumber("logsOffset", 0, 0, math.MaxInt32)
	limit, err := c.queryNumber("limit", longestPage, 0, longestPage)
	if err := cmp.Or(errOffset, err); err != nil {
		return err
	}
	key, id := c.draftKey(), c.r.PathValue("build")
	status := &buildStatus{TemplateID: key.template, BuildID: id, Status: statusReady, Logs: []string{}, LogEntries: []logEntry{}}
	if b := c.builds.find(key, id); b != nil {
		b.log.fill(status, int(offset), int(limit))
	} else if snap, err := c.findSnapshot(key.template + ":" + id); snap == nil || buildIDOf(snap) != id {
		return cmp.Or(err, noBuild(key, id))
	}
	return c.reply(http.StatusOK, status)
}

func noBuild(key draftKey, id string) error {
	return refuse(http.StatusNotFound, "the template %.200q has no build %.64q: one that is unfinished ends with the process that runs it", key.template, id)
}
