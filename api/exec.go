package api

// Encoding says how stdin, stdout and stderr travel in JSON.
type Encoding string

// The encodings. In Go values these fields always hold the exact bytes: only the wire is encoded.
const (
	// EncodingText replaces bytes that are not UTF-8 with U+FFFD.
	EncodingText   Encoding = "text"
	EncodingBase64 Encoding = "base64"
)

// ExecRequest describes one command. Give exactly one of Command and Argv.
type ExecRequest struct {
	Command        string            `json:"command,omitempty" doc:"Shell text. Runs in bash after ~/.bashrc, or in sh where there is no bash."`
	Argv           []string          `json:"argv,omitempty" doc:"A program and its arguments, run with no shell."`
	Stdin          string            `json:"stdin,omitempty" doc:"The command's input."`
	KeepStdinOpen  bool              `json:"keep_stdin_open,omitempty" doc:"Leave the input open after stdin, for the stdin route."`
	Env            map[string]string `json:"env,omitempty" doc:"Variables over the sandbox's."`
	Cwd            string            `json:"cwd,omitempty" doc:"Working directory; a relative one starts from the sandbox's."`
	User           string            `json:"user,omitempty" doc:"name, uid, name:group or uid:gid."`
	TimeoutSeconds float64           `json:"timeout_seconds,omitempty" doc:"Kills the command and all that it started. Default: none but the sandbox's TTL."`
	MaxOutputBytes int64             `json:"max_output_bytes,omitempty" doc:"Cap on each of stdout and stderr; the head and tail are kept. Default: 1 MiB, or none when streaming."`
	Encoding       Encoding          `json:"encoding,omitempty" enum:"text,base64" doc:"Encoding of stdin, stdout and stderr. Default: text."`
	ExecID         string            `json:"exec_id,omitempty" doc:"A name to cancel the command by, unique among the sandbox's running commands. Default: a random one."`
	Shell          string            `json:"shell,omitempty" doc:"Run command in the persistent shell of this name, which starts on first use. Its directory, variables and functions carry over."`
}

// Outcome says how a command ended.
type Outcome string

// The outcomes.
const (
	OutcomeExited      Outcome = "exited"
	OutcomeSignaled    Outcome = "signaled"
	OutcomeTimedOut    Outcome = "timed_out"
	OutcomeOutOfMemory Outcome = "out_of_memory"
	OutcomeCancelled   Outcome = "cancelled"
)

// ExecResult is what a command did.
type ExecResult struct {
	ExecID        string     `json:"exec_id"`
	Outcome       Outcome    `json:"outcome" enum:"exited,signaled,timed_out,out_of_memory,cancelled"`
	ExitCode      int        `json:"exit_code" doc:"The exit status, or 128 plus the signal that ended the command."`
	Signal        int        `json:"signal,omitempty" doc:"The signal that ended the command."`
	Stdout        string     `json:"stdout"`
	Stderr        string     `json:"stderr"`
	Truncated     bool       `json:"truncated" doc:"The middle of stdout or stderr was cut."`
	StdoutBytes   int64      `json:"stdout_bytes" doc:"Bytes written, cut ones included."`
	StderrBytes   int64      `json:"stderr_bytes" doc:"Bytes written, cut ones included."`
	DurationMS    float64    `json:"duration_ms"`
	Memory        *MemoryUse `json:"memory,omitempty" doc:"Present when a process was killed for memory while the command ran."`
	DeniedProgram string     `json:"denied_program,omitempty" doc:"The name of its first process that deny_programs killed."`
	Fault         *Error     `json:"fault,omitempty" doc:"Why a file of the image could not be loaded for the sandbox. The blame is then the platform's, whatever the exit code."`

	Blame   Blame        `json:"blame,omitempty" enum:"client,workload,platform" doc:"Absent on success. platform means that pressure on the node, not the sandbox's own limit, caused the kill or timeout, or that the image's files came late or not at all."`
	QueueMS float64      `json:"queue_ms" doc:"Time waited before the start, for admission or for a busy shell. No part of duration_ms or of the timeout."`
	Shell   *ShellStatus `json:"shell,omitempty" doc:"Present for a command in a persistent shell."`
}

// ShellStatus says what a command has found and left of its persistent shell.
type ShellStatus struct {
	Restarted bool `json:"restarted" doc:"The shell before had died, so this command got a fresh one."`
	Ended     bool `json:"ended" doc:"The shell died in this command; the next gets a fresh one."`
}

// OK reports whether the command exited by itself with status 0, and met no fault.
func (r *ExecResult) OK() bool {
	return r.Outcome == OutcomeExited && r.ExitCode == 0 && r.Fault == nil
}

// Disturbance returns an error if the platform is to blame for the result, which then says nothing of the workload.
func (r *ExecResult) Disturbance() error {
	if r.Fault != nil {
		return r.Fault
	} else if r.Blame == BlamePlatform {
		return Errorf(CodeNodeFull, "pressure on the node kept a command from running as it would (%s)", r.Outcome)
	}
	return nil
}

// MemoryUse explains a memory kill.
type MemoryUse struct {
	LimitBytes int64 `json:"limit_bytes"`
	PeakBytes  int64 `json:"peak_bytes" doc:"The sandbox's highest use so far."`
	Kills      int64 `json:"kills" doc:"Processes killed while the command ran."`
}

// ExecEventType names the kind of an ExecEvent.
type ExecEventType string

// A stream is one started event, any number of output events, then one result or error event.
const (
	ExecStarted ExecEventType = "started"
	ExecStdout  ExecEventType = "stdout"
	ExecStderr  ExecEventType = "stderr"
	ExecEnded   ExecEventType = "result"
	ExecFailed  ExecEventType = "error"
)

// ExecEvent is one line of a streaming exec.
type ExecEvent struct {
	Type   ExecEventType `json:"type" enum:"started,stdout,stderr,result,error"`
	ExecID string        `json:"exec_id,omitempty" doc:"With started."`
	Data   string        `json:"data,omitempty" doc:"With stdout and stderr."`
	Offset int64         `json:"offset,omitempty" doc:"With the output of an attach: the offset to attach at for what follows."`
	Result *ExecResult   `json:"result,omitempty" doc:"With result; its stdout and stderr are empty."`
	Error  *Error        `json:"error,omitempty" doc:"With error."`
}
