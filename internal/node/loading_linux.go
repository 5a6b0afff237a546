package node

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandlot-rl/sandlot/api"
)

const (
	maxWaitsKept = 1024
	// faultInterval spaces a sandbox's faults in its trajectory, and is how long one explains another call's error.
	faultInterval = time.Second
)

// loading is how a sandbox has fared with the files of its lazy layers.
type loading struct {
	mu      sync.Mutex
	waiters int
	waits   []span // when any process waited, in order; the last is open while there are waiters
	// absentUntil is when this node adopted it. How long it waited before is not known.
	absentUntil time.Time

	last    loadFault
	notedAt time.Time
	// saving is set while a goroutine is about to store last.
	saving atomic.Bool
}

// loadFault is a failure to load a file. It is stored with the sandbox, as the command that met it may outlast the node.
type loadFault struct {
	Error      *api.Error `json:"error"`
	At         time.Time  `json:"at"`
	Unreported bool       `json:"unreported,omitempty"`
}

type span struct{ from, to time.Time }

func (l *loading) begin() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.waiters++; l.waiters > 1 {
		return
	}
	if len(l.waits) == maxWaitsKept { // the oldest two become one that is as long as both
		l.waits[1].from = l.waits[1].from.Add(l.waits[0].from.Sub(l.waits[0].to))
		l.waits = l.waits[1:]
	}
	l.waits = append(l.waits, span{from: time.Now()})
}

func (l *loading) end() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.waiters--; l.waiters == 0 {
		l.waits[len(l.waits)-1].to = time.Now()
	}
}

func (l *loading) lastFault() loadFault {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.last
}

func (l *loading) noteAbsence() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.absentUntil = time.Now()
}

// noteFault reports whether the fault belongs in the trajectory.
func (l *loading) noteFault(fault *api.Error) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.last = loadFault{Error: fault, At: time.Now(), Unreported: true}
	if l.last.At.Sub(l.notedAt) < faultInterval {
		return false
	}
	l.notedAt = l.last.At
	return true
}

// takeRecentFault returns a fault that has only just happened, and that no call has reported.
func (l *loading) takeRecentFault() *api.Error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.last.Unreported || time.Since(l.last.At) > faultInterval {
		return nil
	}
	l.last.Unreported = false
	return l.last.Error
}

// judge blames the platform for a command that met a fault, timed out after long waits, or gave up on a
// stalled one. A fault that no command met, as in a background process, goes to the next that ends.
func (l *loading) judge(result *api.ExecResult, began time.Time, stalled func() bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.last.Unreported || l.last.At.After(began) {
		result.Fault, result.Blame, l.last.Unreported = l.last.Error, api.BlamePlatform, false
	}
	// A wait goes on though its process has been killed, as by a test runner's own timeout.
	if result.Blame == api.BlameWorkload && l.waiters > 0 && stalled() {
		result.Blame = api.BlamePlatform
	}
	if result.Outcome == api.OutcomeTimedOut && (l.absentUntil.After(began) || milliseconds(l.waitedSince(began)) > result.DurationMS/4) {
		result.Blame = api.BlamePlatform
	}
}

func (l *loading) waitedSince(began time.Time) (total time.Duration) {
	for _, wait := range l.waits {
		if wait.to.IsZero() {
			wait.to = time.Now()
		}
		total += max(0, min(wait.to.Sub(wait.from), wait.to.Sub(began)))
	}
	return total
}
