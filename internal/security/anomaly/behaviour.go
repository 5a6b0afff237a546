package anomaly

import (
	"path"
	"slices"
	"strings"
	"syscall"

	"github.com/sandlot-rl/sandlot/internal/security/monitor"
)

// The features. The rare ones are relative to the job: they count the habits that hardly any of its other sandboxes has.
const (
	rarePrograms = iota
	rareReads
	rareWrites
	rareSystemWrites
	rareRefusals
	privilegedCalls
	setuidBits
	// These count only what is beyond any ordinary need.
	manyConnections
	manySignals
	droppedEvents
	featureCount
)

const ordinaryCount = 16

var (
	featureNames = [featureCount]string{
		"rare_programs", "rare_reads", "rare_writes", "rare_system_writes", "rare_refusals", "privileged_calls", "setuid_bits", "connections", "signals", "dropped_events",
	}
	habitVerbs = [...]string{"ran ", "read ", "wrote ", "changed ", "was refused "}
)

// habit is a program that was run, or a kind of place that was read or written.
type habit struct {
	feature int
	what    string
}

// behaviour sums up a sandbox's events.
type behaviour struct {
	counts  [featureCount]float64
	habits  map[habit]bool
	reached map[string]bool
	signals int
}

func (b *behaviour) add(e monitor.Event) {
	if e.Errno == syscall.EPERM || e.Errno == syscall.EACCES || e.Errno == syscall.EROFS {
		b.note(rareRefusals, "as "+e.Program+" at "+placeOf(e.Path))
	}
	switch {
	case e.Kind == monitor.Exec || e.Kind == monitor.FailedExec:
		if under(e.Path, systemDirs...) {
			b.note(rarePrograms, path.Base(e.Path))
		}
		if slices.Contains(searchers, e.Program) { // what they only ask about is never opened
			for _, argument := range e.Argv {
				b.read(e.Program, argument)
			}
		}
	case e.Kind == monitor.Privileged:
		b.counts[privilegedCalls]++
	case e.Kind == monitor.Dropped:
		b.counts[droppedEvents] += float64(e.Arg)
	case e.Kind == monitor.Trace || e.Kind == monitor.Signal:
		if b.signals++; b.signals > ordinaryCount {
			b.counts[manySignals] = float64(b.signals)
		}
	case e.Kind == monitor.Connect:
		if e.To.IsValid() && !b.reached[e.To.String()] {
			if remember(&b.reached, e.To.String(), true); len(b.reached) > ordinaryCount {
				b.counts[manyConnections] = float64(len(b.reached))
			}
		}
	case Writes(e):
		if under(e.Path, systemDirs...) && !slices.Contains(packageManagers, e.Program) && !strings.Contains(e.Path, "/__pycache__/") {
			b.note(rareSystemWrites, placeOf(e.Path))
		}
		if b.note(rareWrites, placeOf(e.Path)); e.Kind == monitor.Chmod && e.Arg&(syscall.S_ISUID|syscall.S_ISGID) != 0 {
			b.counts[setuidBits]++
		}
	case e.Kind == monitor.Open:
		b.read(e.Program, e.Path)
	}
}

func (b *behaviour) read(program, file string) {
	switch {
	case !path.IsAbs(file) || under(file, "/usr", "/lib", "/lib64", "/bin"): // those follow from the programs
	case under(file, "/proc") && !under(file, "/proc/self"): // what ps reads there is odd for cat
		b.note(rareReads, placeOf(file)+" with "+program)
	default:
		b.note(rareReads, placeOf(file))
	}
}

func (b *behaviour) note(feature int, what string) {
	if key := (habit{feature, what}); !b.habits[key] {
		key.what = strings.Clone(what)
		remember(&b.habits, key, true)
	}
}

// placeOf leaves out of a path what differs between like runs: process IDs, temporary names and a project's own files.
func placeOf(file string) string {
	parts := strings.SplitN(file, "/", 5)
	if len(parts) < 3 {
		return file
	}
	switch top := parts[1]; {
	case top == "proc" && strings.Trim(parts[2], "0123456789") == "":
		return path.Join(append([]string{"/proc/PID"}, parts[3:min(4, len(parts))]...)...)
	case top == "usr" || top == "var" || top == "home" || top == "proc":
		if len(parts) > 3 && parts[2] != "tmp" {
			return strings.Join(parts[:4], "/")
		}
		fallthrough
	case top == "etc" || top == "root" || top == "sys" || top == "dev" || top == "run":
		return strings.Join(parts[:3], "/")
	default:
		return "/" + top
	}
}
