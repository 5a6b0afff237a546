package node

import (
	"net/netip"
	"path"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/security/anomaly"
	"github.com/sandlot-rl/sandlot/internal/security/monitor"
)

// vigil is what the node remembers of a sandbox's behaviour, through resets too. A restart of the node forgets it.
type vigil struct {
	observer *anomaly.Observer

	mu             sync.Mutex
	commands       []namedCommand // the latest, oldest first
	noted, unnoted int64          // events of activity
	reported       map[reportKey]bool
}

type namedCommand struct {
	id, text string
	denied   string // the first of its programs that was killed
}

func newVigil(watch []string) *vigil {
	clean := make([]string, len(watch))
	for i, watched := range watch {
		clean[i] = path.Clean(watched)
	}
	return &vigil{observer: anomaly.NewObserver(clean), reported: map[reportKey]bool{}}
}

// noteCommand takes any event, and keeps the text of one that starts a command.
func (v *vigil) noteCommand(e api.Event) {
	const maxKept, maxBytes = 64, 256
	var text string
	switch {
	case e.Exec != nil:
		text = e.Exec.Command + strings.Join(e.Exec.Argv, " ")
	case e.Process != nil:
		text = e.Process.Command + strings.Join(e.Process.Argv, " ")
	default:
		return
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	v.commands = append(v.commands[max(0, len(v.commands)-maxKept+1):], namedCommand{id: e.ExecID, text: strings.Clone(text[:min(len(text), maxBytes)])})
}

// command returns the latest of that ID, or one that is kept nowhere. The caller holds v.mu.
func (v *vigil) command(id string) *namedCommand {
	for i := range slices.Backward(v.commands) {
		if v.commands[i].id == id {
			return &v.commands[i]
		}
	}
	return new(namedCommand)
}

func (v *vigil) noteDenied(execID, program string) {
	v.mu.Lock()
	defer v.mu.Unlock()
	setDefault(&v.command(execID).denied, program)
}

func (v *vigil) deniedIn(execID string) string {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.command(execID).denied
}

// see takes what the kernel saw a process do. Like noteDenial, it takes nil for a sandbox that is still being made.
func (n *Node) see(s *sandbox, e monitor.Event) {
	if s == nil {
		return
	}
	event := api.Event{ExecID: e.ExecID}
	switch {
	case e.Kind == monitor.Dropped:
		n.note(s, api.Event{Type: api.EventActivityDropped, Activity: &api.Activity{Count: e.Arg}})
	case e.Kind == monitor.Exec:
		if event.Type = api.EventProgramStarted; e.Errno != 0 {
			s.vigil.noteDenied(e.ExecID, e.Program)
		}
	case e.To.IsValid():
		event.Type = api.EventConnectionAttempted
	case e.Kind == monitor.Open && s.vigil.observer.Watches(e.Path):
		event.Type = api.EventPathOpened
	}
	if event.Type != "" {
		event.Activity = &api.Activity{Program: e.Program, PID: e.PID, Path: e.Path, Argv: e.Argv, Write: anomaly.Writes(e), Errno: unix.ErrnoName(e.Errno)}
		if e.To.IsValid() {
			event.Activity.Address = e.To.String()
		}
		n.noteActivity(s, event)
	}
	if suspicion := s.vigil.observer.See(e); suspicion != nil {
		n.report(s, api.Finding{Rule: suspicion.Rule, ExecID: e.ExecID, Evidence: suspicion.Evidence})
	}
}

func (n *Node) noteDenial(s *sandbox, monitored bool, address, why string) {
	if s == nil {
		return
	}
	n.noteActivity(s, api.Event{Type: api.EventNetworkDenied, Activity: &api.Activity{Address: address}, Detail: why})
	if to, err := netip.ParseAddrPort(address); err == nil {
		if suspicion, execID := s.vigil.observer.Refused(to, monitored); suspicion != nil {
			n.report(s, api.Finding{Rule: suspicion.Rule, ExecID: execID, Evidence: suspicion.Evidence})
		}
	}
}

// noteActivity keeps a workload from filling its own trajectory.
func (n *Node) noteActivity(s *sandbox, event api.Event) {
	v := s.vigil
	v.mu.Lock()
	room := v.noted < api.MaxActivityEvents
	if room {
		v.noted++
	} else {
		v.unnoted++
	}
	v.mu.Unlock()
	if room {
		n.note(s, event)
	}
}

// settle puts all activity so far in the trajectory, or counts it there as dropped.
func (n *Node) settle(s *sandbox) {
	if g := s.current.Load(); g != nil {
		g.guard.sync()
	}
	s.vigil.mu.Lock()
	count := s.vigil.unnoted
	s.vigil.unnoted = 0
	s.vigil.mu.Unlock()
	if count > 0 {
		n.note(s, api.Event{Type: api.EventActivityDropped, Activity: &api.Activity{Count: count}})
	}
}
