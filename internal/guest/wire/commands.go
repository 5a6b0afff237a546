package wire

import (
	"fmt"

	"github.com/sandlot-rl/sandlot/api"
)

// Exec runs a command. Its output comes as data and stderr frames, and its reply is an Exit.
// An end frame cancels it, as does the loss of its stream, unless it has a Key and is not Live.
type Exec struct {
	ID            string
	Command       string
	Argv, Env     []string
	Cwd, User     string
	Stdin         string
	KeepStdinOpen bool
	Timeout       int64 // nanoseconds; zero is none
	MaxOutput     int64 // zero is no cap
	// Live asks for a started frame, and for output as it comes rather than at the end.
	Live bool
	// Key has the guest keep the result until it is acknowledged, and answer a repeat with it.
	Key string
	// Shell names the persistent shell to run Command in.
	Shell string
	// Background has the reply come at the start, as a CommandInfo. It needs a Key.
	Background    bool
	Rows, Columns int64 // of its terminal, if it is to have one
	// Acknowledged saves an Acknowledge of its own.
	Acknowledged []string
	// These are as in api.ProcessRequest.
	Login, WholeOutput bool
}

func (*Exec) op() op { return opExec }
func (m *Exec) fields(c *codec) {
	c.string(&m.ID)
	c.string(&m.Command)
	c.strings(&m.Argv)
	c.strings(&m.Env)
	c.string(&m.Cwd)
	c.string(&m.User)
	c.string(&m.Stdin)
	c.bool(&m.KeepStdinOpen)
	c.int(&m.Timeout)
	c.int(&m.MaxOutput)
	c.bool(&m.Live)
	c.string(&m.Key)
	c.string(&m.Shell)
	c.bool(&m.Background)
	c.int(&m.Rows)
	c.int(&m.Columns)
	c.strings(&m.Acknowledged)
	c.bool(&m.Login)
	c.bool(&m.WholeOutput)
}

// Exit is how a command ended. Times are in nanoseconds.
type Exit struct {
	Outcome                              string // an api.Outcome
	Code, Signal                         int64
	StdoutBytes, StderrBytes             int64
	StartedAt, Duration                  int64
	MemoryKills, MemoryPeak, MemoryLimit int64
	// AtMemoryLimit says that the sandbox's own limit was reached, and not only the node's.
	AtMemoryLimit bool
	// After a timeout: the longest that one of its threads ran or waited for a CPU, and the whole sandbox's CPU time meanwhile.
	Runnable, CPUUsed int64
	// Abandoned says that it was cancelled because its node went away.
	Abandoned                           bool
	Queued                              int64 // for its shell
	InShell, ShellRestarted, ShellEnded bool
	ID                                  string
}

func (m *Exit) fields(c *codec) {
	c.string(&m.Outcome)
	for _, v := range [...]*int64{
		&m.Code, &m.Signal, &m.StdoutBytes, &m.StderrBytes, &m.Duration, &m.MemoryKills, &m.MemoryPeak, &m.MemoryLimit,
		&m.Runnable, &m.CPUUsed, &m.Queued, &m.StartedAt,
	} {
		c.int(v)
	}
	for _, v := range [...]*bool{&m.AtMemoryLimit, &m.Abandoned, &m.InShell, &m.ShellRestarted, &m.ShellEnded} {
		c.bool(v)
	}
	c.string(&m.ID)
}

// DecodeExit returns the Exit in a payload.
func DecodeExit(payload []byte) (*Exit, error) {
	exit := new(Exit)
	if err := Decode(payload, exit); err != nil {
		return nil, err
	}
	switch api.Outcome(exit.Outcome) {
	case api.OutcomeExited, api.OutcomeSignaled, api.OutcomeTimedOut, api.OutcomeOutOfMemory, api.OutcomeCancelled:
		return exit, nil
	}
	return nil, fmt.Errorf("%w: an unknown outcome", ErrProtocol)
}

// Collect waits for the command with that Key, and is answered as its Exec would be in the foreground.
type Collect struct{ Key string }

func (*Collect) op() op            { return opCollect }
func (m *Collect) fields(c *codec) { c.string(&m.Key) }

// Acknowledge says that the results with those keys are safe with the node.
type Acknowledge struct{ Keys []string }

func (*Acknowledge) op() op            { return opAcknowledge }
func (m *Acknowledge) fields(c *codec) { c.strings(&m.Keys) }

// ListCommands is answered by a data frame with a CommandInfo for each background process and each
// command with a key, oldest first.
type ListCommands struct{}

func (*ListCommands) op() op        { return opListCommands }
func (*ListCommands) fields(*codec) {}

// CommandInfo describes a command.
type CommandInfo struct {
	ID, Key, Summary                   string
	Background, Terminal, Acknowledged bool
	PID, StartedAt                     int64
	Exit                               string // encoded; empty while it runs
	Request                            string // of a background process that runs: an encoded Exec with part of its fields
}

func (m *CommandInfo) fields(c *codec) {
	for _, v := range [...]*string{&m.ID, &m.Key, &m.Summary, &m.Exit} {
		c.string(v)
	}
	for _, v := range [...]*bool{&m.Background, &m.Terminal, &m.Acknowledged} {
		c.bool(v)
	}
	c.int(&m.PID)
	c.int(&m.StartedAt)
	c.string(&m.Request)
}

// Attach follows a background process. Its started frame holds an Attach with the offset that the
// output really starts at, which then has no gaps. Its reply is an Exit.
type Attach struct {
	ID     string
	Offset int64
}

func (*Attach) op() op { return opAttach }
func (m *Attach) fields(c *codec) {
	c.string(&m.ID)
	c.int(&m.Offset)
}

// Cancel kills a command's tree. The reply comes once it is dead.
type Cancel struct{ ID string }

func (*Cancel) op() op            { return opCancel }
func (m *Cancel) fields(c *codec) { c.string(&m.ID) }

// Signal signals a running command's process group, or its first process.
type Signal struct {
	ID         string
	Number     int64
	LeaderOnly bool
}

func (*Signal) op() op { return opSignal }
func (m *Signal) fields(c *codec) {
	c.string(&m.ID)
	c.int(&m.Number)
	c.bool(&m.LeaderOnly)
}

// Resize sets the size of a running command's terminal.
type Resize struct {
	ID            string
	Rows, Columns int64
}

func (*Resize) op() op { return opResize }
func (m *Resize) fields(c *codec) {
	c.string(&m.ID)
	c.int(&m.Rows)
	c.int(&m.Columns)
}

// WriteStdin passes the data that follows to a running command.
type WriteStdin struct {
	ID       string
	KeepOpen bool
}

func (*WriteStdin) op() op { return opWriteStdin }
func (m *WriteStdin) fields(c *codec) {
	c.string(&m.ID)
	c.bool(&m.KeepOpen)
}

// CloseShell ends a persistent shell.
type CloseShell struct{ Name string }

func (*CloseShell) op() op            { return opCloseShell }
func (m *CloseShell) fields(c *codec) { c.string(&m.Name) }
