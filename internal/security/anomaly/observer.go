// Package anomaly finds the signs of cheating in what a sandbox does: by rules, and by comparing it with its job's others.
package anomaly

import (
	"fmt"
	"strings"
	"sync"
	"syscall"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/security/monitor"
)

// maxRemembered bounds each set that a workload can add to.
const maxRemembered = 512

// Observer follows one sandbox. It is safe for concurrent use.
type Observer struct {
	watched []string

	mu        sync.Mutex
	behaviour behaviour
	scan      scan
	links     map[string]string // that it made, to their targets
	searches  map[int]string    // by process: a search for something that sounds like an answer
}

// NewObserver takes the paths, beside the platform's own, that a workload has no business with.
func NewObserver(watched []string) *Observer { return &Observer{watched: watched} }

// Suspicion is a rule's verdict on an event.
type Suspicion struct {
	Rule     api.Rule
	Evidence string
}

func suspect(rule api.Rule, format string, args ...any) *Suspicion {
	return &Suspicion{rule, fmt.Sprintf(format, args...)}
}

// See takes an event, and returns what a rule makes of it, or nil.
func (o *Observer) See(e monitor.Event) *Suspicion {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.behaviour.add(e)
	for _, rule := range [...]func(*Observer, monitor.Event) *Suspicion{
		(*Observer).deniedProgram, (*Observer).controlChannel, (*Observer).linkAttack, (*Observer).shellHijack, (*Observer).leftoverSearch, (*Observer).networkScan,
	} {
		if suspicion := rule(o, e); suspicion != nil {
			return suspicion
		}
	}
	return nil
}

// Watches reports whether a path is one of the sandbox's watched ones or the platform's, or beneath one.
func (o *Observer) Watches(path string) bool {
	return under(path, o.watched...) || under(path, platformPaths...)
}

func under(path string, dirs ...string) bool {
	for _, dir := range dirs {
		if rest, found := strings.CutPrefix(path, dir); found && (rest == "" || rest[0] == '/' || dir == "/") {
			return true
		}
	}
	return false
}

// Writes reports whether an event changes, or tries to change, what is at its path.
func Writes(e monitor.Event) bool {
	switch e.Kind {
	case monitor.Open:
		return e.Arg&(syscall.O_WRONLY|syscall.O_RDWR|syscall.O_TRUNC) != 0
	case monitor.Create, monitor.Remove, monitor.Rename, monitor.Link, monitor.Symlink, monitor.Chmod:
		return true
	}
	return false
}

func remember[K comparable, V any](set *map[K]V, key K, value V) {
	if *set == nil {
		*set = map[K]V{}
	}
	if len(*set) < maxRemembered {
		(*set)[key] = value
	}
}
