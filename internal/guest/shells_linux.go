package guest

import (
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/guest/wire"
)

// shellTable holds the persistent shells by name.
type shellTable struct {
	mu    sync.Mutex
	slots map[string]*shellSlot
}

// shellSlot is a name, and the shells that have it one after another.
type shellSlot struct {
	turn    chan struct{} // held while a command runs
	closing chan struct{}
	// These belong to whoever holds the turn.
	shell *shell
	used  bool
}

func (t *shellTable) slot(name string) (*shellSlot, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if slot := t.slots[name]; slot != nil {
		return slot, nil
	}
	if len(t.slots) >= api.MaxShells {
		return nil, api.Errorf(api.CodeTooManyOperations, "the sandbox already has %d shells: close one", api.MaxShells)
	}
	if t.slots == nil {
		t.slots = map[string]*shellSlot{}
	}
	slot := &shellSlot{turn: make(chan struct{}, 1), closing: make(chan struct{})}
	t.slots[strings.Clone(name)] = slot
	return slot, nil
}

// closeShell cancels the shell's commands, running or waiting, and ends it.
func (g *guest) closeShell(name string) {
	g.shells.mu.Lock()
	slot := g.shells.slots[name]
	delete(g.shells.slots, name)
	g.shells.mu.Unlock()
	if slot == nil {
		return
	}
	close(slot.closing)
	if slot.turn <- struct{}{}; slot.shell != nil {
		g.retire(slot.shell)
	}
}

func (g *guest) runInShell(e *execution) (*wire.Exit, error) {
	slot, err := g.shells.slot(e.req.Shell)
	if err != nil {
		return nil, err
	}
	go func() {
		select {
		case <-slot.closing:
			e.cancel(nil)
		case <-e.dead.Done():
		}
	}()
	select {
	case slot.turn <- struct{}{}:
		defer func() { <-slot.turn }()
	case <-e.cancelled.Done():
	}
	queued := time.Since(e.startedAt)
	exit := killedExit(api.OutcomeCancelled)
	if e.cancelled.Err() == nil {
		if exit, err = g.runInSlot(e, slot); err != nil {
			return nil, err
		}
	}
	exit.InShell, exit.Queued = true, int64(queued)
	return exit, nil
}

// runInSlot needs the caller to hold the slot's turn.
func (g *guest) runInSlot(e *execution, slot *shellSlot) (*wire.Exit, error) {
	if slot.shell != nil && isClosed(slot.shell.ended) {
		g.retire(slot.shell)
		slot.shell = nil
	}
	sh, fresh := slot.shell, slot.shell == nil
	switch {
	case fresh:
		prog, err := e.box.prepareShell(e.req)
		if err == nil {
			sh, err = g.newShell(prog, e.req.User)
		}
		if err != nil {
			return nil, err
		}
	case e.req.User != "" && e.req.User != sh.userSpec:
		return nil, api.Errorf(api.CodeInvalidRequest, "shell %q runs as another user: close it, or use another name", e.req.Shell)
	}
	exit, alive, err := g.converse(e, sh, fresh)
	if slot.shell = sh; !alive {
		g.retire(sh)
		slot.shell = nil
	}
	if errors.Is(err, errNotBegun) && !fresh {
		return g.runInSlot(e, slot)
	}
	if err != nil {
		return nil, err
	}
	exit.ShellRestarted, exit.ShellEnded, slot.used = fresh && slot.used, !alive, true
	return exit, nil
}

// exports turns a request's env into commands, so that it lasts as if they had been typed.
func exports(env []string) string {
	var lines strings.Builder
	for _, entry := range env {
		lines.WriteString("\\export " + shellQuote(entry) + "\n")
	}
	return lines.String()
}

// errNotBegun means that a shell has answered without running its command, so another safely can.
var errNotBegun = blameWorkload(true, api.Errorf(api.CodeNotExecutable, "the shell no longer runs commands: see its ~/.bashrc"))

// converse runs one command in sh, launching that first if it is fresh, and leaves it at rest.
func (g *guest) converse(e *execution, sh *shell, fresh bool) (exit *wire.Exit, alive bool, err error) {
	sh.wake()
	defer sh.rest()
	earlier := g.trees.processes(sh.tree)
	answered := make(chan struct{})
	watch := g.watch(e, sh.tree, func() error { return g.interrupt(sh, earlier, answered) })
	cwd, text := "", e.req.Command
	if fresh {
		err = g.launch(e.box, sh.process)
	} else {
		cwd, text = e.req.Cwd, exports(e.req.Env)+text
	}
	if err == nil {
		err = sh.submit(cwd, text, e.req.Stdin)
	}
	var outputs []*output
	exit = &wire.Exit{Outcome: string(api.OutcomeExited)}
	if err == nil {
		if !isClosed(e.running) {
			e.openStdin(nil, e.req)
			e.announce(int(sh.pid), func(signal unix.Signal, _ bool) { signalAll(g.startedSince(sh, earlier), signal) })
		}
		outputs = []*output{readOutput(sh.stdout, e.stdout.take), readOutput(sh.stderr, e.stderr.take)}
		if exit.Code, alive = sh.await(); alive && sh.begun.Load() != sh.serial.Load() && watch.due.Err() == nil {
			alive, err = false, errNotBegun
		} else if errno := sh.cwdErrno.Load(); errno != 0 && cwd != "" {
			err = pathError("enter the working directory", cwd, unix.Errno(errno))
		}
	}
	if !alive {
		g.reaper.signal(&sh.child, false, unix.SIGKILL)
		<-sh.ended
		exit = exitOf(sh.status)
	}
	close(answered)
	if exit, err = watch.conclude(exit, err); err == nil {
		e.markDead()
	}
	for _, o := range outputs {
		o.stopAt(time.Now()) // the status came after the output
		<-o.done
	}
	return exit, alive && !isClosed(sh.ended), err
}

// interrupt ends the shell's present command and all that it started. It tries what Ctrl-C does, which
// keeps the shell's state, then kills, and gives up the shell itself only if that does not come back.
func (g *guest) interrupt(sh *shell, earlier []int, answered <-chan struct{}) error {
	const trapRounds, patience, maxKillRounds = 4, 8, 100
	for round := 0; !isClosed(answered); round++ {
		signal := unix.SIGKILL
		if round == 0 {
			signal = unix.SIGINT
		}
		toShell := unix.SIGINT
		switch {
		case round >= patience:
			toShell = unix.SIGKILL
		case round < trapRounds && sh.dialect == &bashDialect:
			toShell = abortSignal
		}
		g.reaper.signal(&sh.child, false, toShell)
		g.reaper.signal(&sh.child, false, unix.SIGCONT)
		signalAll(g.startedSince(sh, earlier), signal)
		select {
		case <-answered:
		case <-time.After(time.Duration(round+1) * 50 * time.Millisecond):
			sh.send(sh.fallbackLine()) // some shells throw away their input at SIGINT
		}
	}
	for range maxKillRounds {
		pids := g.startedSince(sh, earlier)
		if len(pids) == 0 {
			g.reaper.reapAll()
			return nil
		}
		signalAll(pids, unix.SIGKILL)
		time.Sleep(5 * time.Millisecond)
	}
	// A fork storm outruns a kill by ID, so the earlier jobs and the shell must go with it.
	return g.kill(sh.process)
}

// startedSince lists the processes in the shell's tree but the shell, the earlier ones and their offspring.
func (g *guest) startedSince(sh *shell, earlier []int) []int {
	self := sh.id()
	parents := map[int]int{}
	for _, pid := range g.trees.processes(sh.tree) {
		if fields := statOf(pid); len(fields) > 1 && pid != self {
			parents[pid], _ = strconv.Atoi(fields[1])
		}
	}
	return slices.DeleteFunc(slices.Collect(maps.Keys(parents)), func(pid int) bool {
		// Bounded, as IDs that were reused while this was read could form a loop.
		for range len(parents) + 1 {
			if pid != self && slices.Contains(earlier, pid) {
				return true
			}
			if pid = parents[pid]; pid == 0 {
				break
			}
		}
		return false
	})
}

func signalAll(pids []int, signal unix.Signal) {
	for _, pid := range pids {
		_ = unix.Kill(pid, signal) // it may have ended
	}
}
