package guest

import (
	"sync"
	"time"
)

// clock times commands. It stands still while the workload is frozen, so that a pause earns no timeout.
type clock struct {
	mu      sync.Mutex
	started time.Time     // zero while it stands still
	before  time.Duration // its reading then
	alarms  map[*time.Timer]time.Duration
}

// read needs the caller to hold c.mu.
func (c *clock) read() time.Duration {
	if c.started.IsZero() {
		return c.before
	}
	return c.before + time.Since(c.started)
}

func (c *clock) now() time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.read()
}

// setRunning may be repeated.
func (c *clock) setRunning(running bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.before, c.started = c.read(), (time.Time{}); running {
		c.started = time.Now()
	}
	for timer, due := range c.alarms {
		if running {
			timer.Reset(due - c.before)
		} else {
			timer.Stop()
		}
	}
}

// after calls ring, maybe more than once, when the clock has run that long.
func (c *clock) after(d time.Duration, ring func()) (callOff func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	timer := time.AfterFunc(d, ring)
	if c.started.IsZero() {
		timer.Stop()
	}
	if c.alarms == nil {
		c.alarms = map[*time.Timer]time.Duration{}
	}
	c.alarms[timer] = c.read() + d
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		timer.Stop()
		delete(c.alarms, timer)
	}
}
