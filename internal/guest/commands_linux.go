package guest

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/guest/wire"
)

// A cancel can overtake its command, so one that finds nothing is remembered.
const (
	earlyCancelLife = time.Minute
	maxEarlyCancels = 1024
)

// commandTable holds the running commands, the results not yet acknowledged, and the background
// processes that have ended.
type commandTable struct {
	mu           sync.Mutex
	commands     []*command    // oldest first
	earlyCancels []earlyCancel // oldest first
	lastEnded    [8]string     // a cancel for one of these is late, not early
}

type earlyCancel struct {
	id string
	at time.Time
}

// command is what other requests can reach of a command.
type command struct {
	id, key, summary string
	startedAt        time.Time
	log              *outputLog // only a background process has one

	cancelled context.Context
	cancel    context.CancelCauseFunc
	running   chan struct{} // closed once it has started, or has failed to
	dead      context.Context
	markDead  context.CancelFunc
	finished  chan struct{} // closed once its output is complete too

	// These are set before running closes.
	pid      int
	signal   func(signal unix.Signal, group bool)
	terminal *os.File
	// stdinTurn holds the input's pipe while nobody writes to it, or nil once that is closed.
	stdinTurn chan *os.File

	// These are set before finished closes.
	exit           *wire.Exit
	err            error
	stdout, stderr []byte // what has been held back

	// These are under the table's lock.
	acknowledged bool
	request      string
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func newCommand(req *wire.Exec) *command {
	// Copies, since the request's strings would keep all of it in memory.
	cmd := &command{
		id: strings.Clone(req.ID), key: strings.Clone(req.Key), startedAt: time.Now(),
		running: make(chan struct{}), finished: make(chan struct{}), stdinTurn: make(chan *os.File, 1),
	}
	cmd.cancelled, cmd.cancel = context.WithCancelCause(context.Background())
	cmd.dead, cmd.markDead = context.WithCancel(context.Background())
	if req.Background {
		const maxSummary = 256
		summary := req.Command + strings.Join(req.Argv, " ")
		cmd.log, cmd.summary = newOutputLog(req.WholeOutput), strings.Clone(summary[:min(len(summary), maxSummary)])
		cmd.request = listedRequest(req)
	}
	return cmd
}

// listedRequest fits a frame: it leaves out the arguments and variables that are over the limit.
func listedRequest(req *wire.Exec) string {
	room := api.MaxListedRequestBytes
	fitting := func(texts []string) []string {
		for i, text := range texts {
			if room -= len(text) + 1; room < 0 {
				return texts[:i]
			}
		}
		return texts
	}
	return string(wire.Encode(&wire.Exec{Argv: fitting(req.Argv), Env: fitting(req.Env), Cwd: req.Cwd}))
}

// add returns a new command for the request, or the one that already has its key.
func (t *commandTable) add(req *wire.Exec) (cmd *command, isNew bool, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if cmd := t.withKey(req.Key); cmd != nil {
		return cmd, false, nil
	}
	if other := t.withID(req.ID); other != nil && other.dead.Err() == nil {
		return nil, false, api.Errorf(api.CodeExecExists, "a command with exec_id %q is running", req.ID)
	}
	if req.Background && !t.makeRoomForProcess() {
		return nil, false, api.Errorf(api.CodeTooManyOperations, "the sandbox already runs %d background processes", api.MaxProcesses)
	}
	cmd = newCommand(req)
	t.earlyCancels = slices.DeleteFunc(t.earlyCancels, func(early earlyCancel) bool {
		expired := time.Since(early.at) > earlyCancelLife
		if early.id == req.ID && !expired {
			cmd.cancel(nil)
		}
		return early.id == req.ID || expired
	})
	t.commands = append(t.commands, cmd)
	return cmd, true, nil
}

// withKey, withID and makeRoomForProcess need the caller to hold t.mu.
func (t *commandTable) withKey(key string) *command {
	for _, cmd := range t.commands {
		if key != "" && cmd.key == key {
			return cmd
		}
	}
	return nil
}

// withID returns the latest command of that name.
func (t *commandTable) withID(id string) *command {
	for _, cmd := range slices.Backward(t.commands) {
		if cmd.id == id {
			return cmd
		}
	}
	return nil
}

func (t *commandTable) makeRoomForProcess() bool {
	count, oldestEnded := 0, -1
	for i, cmd := range t.commands {
		if cmd.log == nil {
			continue
		}
		if count++; oldestEnded < 0 && isClosed(cmd.finished) && !cmd.awaitsReader() {
			oldestEnded = i
		}
	}
	if count >= api.MaxProcesses && oldestEnded >= 0 {
		t.commands = slices.Delete(t.commands, oldestEnded, oldestEnded+1)
		count--
	}
	return count < api.MaxProcesses
}

func (cmd *command) awaitsReader() bool {
	cmd.log.mu.Lock()
	defer cmd.log.mu.Unlock()
	return cmd.log.awaited && time.Since(cmd.startedAt) < firstReaderWait
}

// finish publishes a command's result. It stays in the table only if somebody may come back for it.
func (t *commandTable) finish(cmd *command, exit *wire.Exit, err error) {
	if cmd.exit, cmd.err = exit, err; exit != nil {
		exit.ID = cmd.id
	}
	cmd.markDead()
	close(cmd.finished)
	cmd.log.close()
	if !isClosed(cmd.running) {
		close(cmd.running)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	cmd.request = ""
	copy(t.lastEnded[1:], t.lastEnded[:])
	if t.lastEnded[0] = cmd.id; cmd.key == "" || err != nil {
		t.commands = slices.DeleteFunc(t.commands, func(other *command) bool { return other == cmd })
	}
}

func (t *commandTable) acknowledge(keys []string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.commands = slices.DeleteFunc(t.commands, func(cmd *command) bool {
		cmd.acknowledged = cmd.acknowledged || (isClosed(cmd.finished) && slices.Contains(keys, cmd.key))
		return cmd.acknowledged && cmd.log == nil
	})
}

func (t *commandTable) find(id string) *command {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.withID(id)
}

// findRunning waits for the command to start.
func (t *commandTable) findRunning(id string) (*command, error) {
	cmd := t.find(id)
	if cmd != nil {
		<-cmd.running
	}
	if cmd == nil || cmd.dead.Err() != nil {
		return nil, api.Errorf(api.CodeExecNotFound, "no command with exec_id %q is running", id)
	}
	return cmd, nil
}

func (t *commandTable) collect(stream *wire.Stream, key string) (wire.Message, error) {
	t.mu.Lock()
	cmd := t.withKey(key)
	t.mu.Unlock()
	if cmd == nil {
		return nil, api.Errorf(api.CodeExecNotFound, "no command has that key")
	}
	return cmd.deliver(stream)
}

// deliver sends the command's result once there is one.
func (cmd *command) deliver(stream *wire.Stream) (wire.Message, error) {
	select {
	case <-cmd.finished:
	case <-stream.Context().Done():
		return nil, wire.ErrAborted
	}
	if cmd.err != nil {
		return nil, cmd.err
	}
	return cmd.exit, errors.Join(sendOutput(stream, wire.KindData, cmd.stdout), sendOutput(stream, wire.KindStderr, cmd.stderr))
}

func sendOutput(stream *wire.Stream, kind wire.Kind, data []byte) error {
	if len(data) == 0 {
		return nil
	}
	return stream.Send(kind, data)
}

// describe needs the caller to hold t.mu.
func (cmd *command) describe() *wire.CommandInfo {
	info := &wire.CommandInfo{
		ID: cmd.id, Key: cmd.key, Summary: cmd.summary, Background: cmd.log != nil, Acknowledged: cmd.acknowledged, StartedAt: cmd.startedAt.UnixNano(),
	}
	if isClosed(cmd.running) {
		info.PID, info.Terminal = int64(cmd.pid), cmd.terminal != nil
	}
	if isClosed(cmd.finished) && cmd.err == nil {
		info.Exit = string(wire.Encode(cmd.exit))
	}
	return info
}

func (t *commandTable) list(stream *wire.Stream) error {
	t.mu.Lock()
	var frames [][]byte
	for _, cmd := range t.commands {
		if cmd.key != "" {
			info := cmd.describe()
			info.Request = cmd.request
			frames = append(frames, wire.Encode(info))
		}
	}
	t.mu.Unlock()
	for _, frame := range frames {
		if err := stream.Send(wire.KindData, frame); err != nil {
			return err
		}
	}
	return nil
}

// cancel returns once the command is dead.
func (t *commandTable) cancel(id string) {
	t.mu.Lock()
	cmd := t.withID(id)
	if cmd == nil && !slices.Contains(t.lastEnded[:], id) {
		t.earlyCancels = append(t.earlyCancels[max(0, len(t.earlyCancels)+1-maxEarlyCancels):], earlyCancel{id, time.Now()})
	}
	t.mu.Unlock()
	if cmd != nil {
		cmd.cancel(nil)
		<-cmd.dead.Done()
	}
}

func (t *commandTable) signal(req *wire.Signal) error {
	cmd, err := t.findRunning(req.ID)
	if err == nil {
		cmd.signal(unix.Signal(req.Number), !req.LeaderOnly)
	}
	return err
}
