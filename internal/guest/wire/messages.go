package wire

import (
	"errors"
	"fmt"
	"strings"

	"github.com/sandlot-rl/sandlot/api"
)

// Request is the message that opens a stream.
type Request interface {
	Message
	op() op
}

type op byte

// These numbers are on the wire: add only at the end.
const (
	opWelcome op = iota + 1
	opStart
	opSetDeadline
	opExec
	opCancel
	opWriteStdin
	opWriteFile
	opReadFile
	opWriteArchive
	opReadArchive
	opCollect
	opAcknowledge
	opListCommands
	opAttach
	opSignal
	opResize
	opCloseShell
	opConnect
	opSuspend
	opBranch
	opSecrets
	opChannel
	opCensus
	opStat
	opListDir
	opMakeDir
	opMove
	opRemove
	opWatchDir
	opDropWatches
	opReturnWatches
)

var newRequest = [...]func() Request{
	opWelcome:       func() Request { return new(Welcome) },
	opStart:         func() Request { return new(Start) },
	opSetDeadline:   func() Request { return new(SetDeadline) },
	opExec:          func() Request { return new(Exec) },
	opCancel:        func() Request { return new(Cancel) },
	opWriteStdin:    func() Request { return new(WriteStdin) },
	opWriteFile:     func() Request { return new(WriteFile) },
	opReadFile:      func() Request { return new(ReadFile) },
	opWriteArchive:  func() Request { return new(WriteArchive) },
	opReadArchive:   func() Request { return new(ReadArchive) },
	opCollect:       func() Request { return new(Collect) },
	opAcknowledge:   func() Request { return new(Acknowledge) },
	opListCommands:  func() Request { return new(ListCommands) },
	opAttach:        func() Request { return new(Attach) },
	opSignal:        func() Request { return new(Signal) },
	opResize:        func() Request { return new(Resize) },
	opCloseShell:    func() Request { return new(CloseShell) },
	opConnect:       func() Request { return new(Connect) },
	opSuspend:       func() Request { return new(Suspend) },
	opBranch:        func() Request { return new(Branch) },
	opSecrets:       func() Request { return new(Secrets) },
	opChannel:       func() Request { return new(Channel) },
	opCensus:        func() Request { return new(Census) },
	opStat:          func() Request { return new(Stat) },
	opListDir:       func() Request { return new(ListDir) },
	opMakeDir:       func() Request { return new(MakeDir) },
	opMove:          func() Request { return new(Move) },
	opRemove:        func() Request { return new(Remove) },
	opWatchDir:      func() Request { return new(WatchDir) },
	opDropWatches:   func() Request { return new(DropWatches) },
	opReturnWatches: func() Request { return new(ReturnWatches) },
}

func encodeRequest(req Request) []byte {
	c := codec{buf: append(make([]byte, 0, 256), byte(req.op()))}
	req.fields(&c)
	return c.buf
}

func decodeRequest(payload []byte) (Request, error) {
	if len(payload) == 0 || int(payload[0]) >= len(newRequest) || newRequest[payload[0]] == nil {
		return nil, errors.New("this sandbox's guest is too old for the request: make a new sandbox")
	}
	req := newRequest[payload[0]]()
	return req, Decode(payload[1:], req)
}

// Start turns a blank into a sandbox, once its root is attached. It sets the commands' defaults.
type Start struct {
	Env         []string
	User, Cwd   string
	CPUs        int64 // how many a command sees
	MemoryBytes int64
	Deadline    int64    // Unix nanoseconds
	Secrets     []string // over Env
	// Inherited says that User and Cwd once worked in this root, which a workload has had since.
	Inherited bool
	// Shell, unless empty, is the one for shell text.
	Shell string
	// Filters are seccomp programs for each command, which then has no-new-privileges.
	Filters []string
	// Processes is the limit on them, for a guest that has no cgroups.
	Processes int64
}

func (*Start) op() op { return opStart }
func (m *Start) fields(c *codec) {
	c.strings(&m.Env)
	c.string(&m.User)
	c.string(&m.Cwd)
	c.int(&m.CPUs)
	c.int(&m.MemoryBytes)
	c.int(&m.Deadline)
	c.strings(&m.Secrets)
	c.bool(&m.Inherited)
	c.string(&m.Shell)
	c.strings(&m.Filters)
	c.int(&m.Processes)
}

// SetDeadline moves the time at which the guest ends the sandbox by itself. Zero is never.
type SetDeadline struct{ Deadline int64 }

func (*SetDeadline) op() op            { return opSetDeadline }
func (m *SetDeadline) fields(c *codec) { c.int(&m.Deadline) }

// WriteFile stores the data that follows.
type WriteFile struct {
	Path, User string
	Mode       int64    // negative if not given
	Attributes []string // names and values by turns
}

func (*WriteFile) op() op { return opWriteFile }
func (m *WriteFile) fields(c *codec) {
	c.string(&m.Path)
	c.string(&m.User)
	c.int(&m.Mode)
	c.strings(&m.Attributes)
}

// ReadFile is answered by a started frame and then the file's data.
type ReadFile struct{ Path string }

func (*ReadFile) op() op            { return opReadFile }
func (m *ReadFile) fields(c *codec) { c.string(&m.Path) }

// WriteArchive unpacks the entries that follow.
type WriteArchive struct{ Path string }

func (*WriteArchive) op() op            { return opWriteArchive }
func (m *WriteArchive) fields(c *codec) { c.string(&m.Path) }

// ReadArchive is answered by a started frame and then entries.
type ReadArchive struct{ Path string }

func (*ReadArchive) op() op            { return opReadArchive }
func (m *ReadArchive) fields(c *codec) { c.string(&m.Path) }

// Connect joins the stream to a TCP port on loopback. After a started frame each side sends data, and
// then an end. The node's abort is also an end, and its failure a reset.
type Connect struct{ Port int64 }

func (*Connect) op() op            { return opConnect }
func (m *Connect) fields(c *codec) { c.int(&m.Port) }

// failure is an api.Error on the wire.
// Census asks for the number of the workload's threads, where no cgroup holds just those. It is also the reply.
type Census struct{ Threads int64 }

func (*Census) op() op            { return opCensus }
func (m *Census) fields(c *codec) { c.int(&m.Threads) }

type failure struct {
	code, detail string
	workload     bool // the workload caused what is usually the client's fault
}

func (m *failure) fields(c *codec) {
	c.string(&m.code)
	c.string(&m.detail)
	c.bool(&m.workload)
}

const maxDetail = 2048

func encodeFailure(err error) []byte {
	f := failure{code: string(api.CodeInternal), detail: shorten(err.Error())}
	if typed, ok := errors.AsType[*api.Error](err); ok {
		f.code, f.workload = string(typed.Code), typed.Blame == api.BlameWorkload
	}
	return Encode(&f)
}

// shorten keeps both ends of a long detail, since the cause comes last.
func shorten(detail string) string {
	if len(detail) <= maxDetail {
		return detail
	}
	return detail[:maxDetail/2-3] + "..." + detail[len(detail)-maxDetail/2:]
}

// DecodeFailure returns the error in a failure frame.
func DecodeFailure(payload []byte) error {
	var f failure
	if err := Decode(payload, &f); err != nil {
		return err
	}
	if len(f.code) > api.MaxNameBytes || f.code == "" || strings.Trim(f.code, "abcdefghijklmnopqrstuvwxyz_") != "" {
		return fmt.Errorf("%w: a malformed error code", ErrProtocol)
	}
	err := api.Errorf(api.Code(f.code), "%s", strings.ToValidUTF8(shorten(f.detail), "\uFFFD"))
	if f.workload {
		err.Blame = api.BlameWorkload
	}
	return err
}
