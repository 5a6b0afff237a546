package guest

import (
	"context"
	"errors"
	"io"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/guest/wire"
)

// outputGrace is how long after a command's end its output may still come, from a `tee` behind it
// for one. It is spent only when a process left in the background holds the pipe.
const outputGrace = 50 * time.Millisecond

// execution is one run of a command.
type execution struct {
	*command
	box            *sandbox
	req            *wire.Exec
	stream         *wire.Stream
	stdout, stderr capture
}

func (g *guest) exec(box *sandbox, stream *wire.Stream, req *wire.Exec) (wire.Message, error) {
	g.commands.acknowledge(req.Acknowledged)
	cmd, isNew, err := g.commands.add(req)
	if err != nil {
		return nil, err
	}
	e := &execution{command: cmd, box: box, req: req, stream: stream}
	if req.Background {
		if isNew {
			go g.execute(e)
		}
		<-cmd.running
		if isClosed(cmd.finished) && cmd.err != nil {
			return nil, cmd.err
		}
		g.commands.mu.Lock()
		defer g.commands.mu.Unlock()
		return cmd.describe(), nil
	}
	go func() {
		if _, err := stream.Receive(context.Background()); err == nil || req.Key == "" || req.Live {
			cmd.cancel(err)
		}
	}()
	if isNew {
		g.execute(e)
	}
	return cmd.deliver(stream)
}

func (g *guest) execute(e *execution) {
	e.stdout, e.stderr = e.newCapture(wire.KindData), e.newCapture(wire.KindStderr)
	var exit *wire.Exit
	var err error
	switch {
	case e.cancelled.Err() != nil:
		exit = killedExit(api.OutcomeCancelled)
	case e.req.Shell != "":
		exit, err = g.runInShell(e)
	default:
		exit, err = g.runProgram(e)
	}
	if err == nil {
		e.command.stdout, exit.StdoutBytes = e.stdout.finish()
		e.command.stderr, exit.StderrBytes = e.stderr.finish()
		_, nodeGone := errors.AsType[*wire.ClosedError](context.Cause(e.cancelled))
		exit.Abandoned = nodeGone && exit.Outcome == string(api.OutcomeCancelled)
	}
	g.commands.finish(e.command, exit, err)
}

// announce makes the command reachable, now that it runs.
func (e *execution) announce(pid int, signal func(unix.Signal, bool)) {
	e.pid, e.signal = pid, signal
	close(e.running)
	if e.req.Live {
		_ = e.stream.Send(wire.KindStarted, nil) // a closed stream cancels the command
	}
}

func (g *guest) runProgram(e *execution) (*wire.Exit, error) {
	prog, err := e.box.prepare(e.req)
	if err != nil {
		return nil, err
	}
	p, err := g.newProcess(prog, func(p *process) error { return p.openStandardFiles(e.req) })
	if err != nil {
		return nil, err
	}
	if p.onTerminal {
		e.terminal = p.stdout
	}
	e.openStdin(p.stdin, e.req)
	watch := g.watch(e, p.tree, func() error { return g.kill(p) })
	if err = g.launch(e.box, p); err == nil {
		e.announce(int(p.pid), func(signal unix.Signal, group bool) { g.reaper.signal(&p.child, group, signal) })
	}
	outputs := []*output{readOutput(p.stdout, e.stdout.take)}
	if p.stderr != nil {
		outputs = append(outputs, readOutput(p.stderr, e.stderr.take))
	}
	<-p.ended
	exit, err := watch.conclude(exitOf(p.status), err)
	g.trees.release(p.tree)
	if err == nil {
		e.markDead()
	}
	stop := func() {
		until := time.Now().Add(outputGrace)
		for _, o := range outputs {
			o.stopAt(until)
		}
	}
	if err == nil && e.req.WholeOutput && !p.onTerminal && !watch.timedOut() {
		defer context.AfterFunc(e.cancelled, stop)()
	} else {
		stop()
	}
	for _, o := range outputs {
		o.release()
	}
	return exit, err
}

func exitOf(status unix.WaitStatus) *wire.Exit {
	if status.Signaled() {
		return &wire.Exit{Outcome: string(api.OutcomeSignaled), Signal: int64(status.Signal()), Code: 128 + int64(status.Signal())}
	}
	return &wire.Exit{Outcome: string(api.OutcomeExited), Code: int64(status.ExitStatus())}
}

const killedCode = 128 + int64(unix.SIGKILL)

func killedExit(outcome api.Outcome) *wire.Exit {
	return &wire.Exit{Outcome: string(outcome), Signal: int64(unix.SIGKILL), Code: killedCode}
}

// copyBuffer is io.Copy with a frame-sized buffer, whatever shortcuts dst and src offer.
func copyBuffer(dst io.Writer, src io.Reader) (int64, error) {
	buf := chunks.Get().(*[wire.MaxChunk]byte)
	defer chunks.Put(buf)
	return io.CopyBuffer(struct{ io.Writer }{dst}, struct{ io.Reader }{src}, buf[:])
}
