package api

import "time"

// ProcessRequest starts a command in the background. Give exactly one of Command and Argv.
type ProcessRequest struct {
	Command        string            `json:"command,omitempty" doc:"Shell text, as for exec."`
	Argv           []string          `json:"argv,omitempty" doc:"A program and its arguments, run with no shell."`
	Env            map[string]string `json:"env,omitempty"`
	Cwd            string            `json:"cwd,omitempty"`
	User           string            `json:"user,omitempty"`
	TimeoutSeconds float64           `json:"timeout_seconds,omitempty" doc:"Default: none but the sandbox's TTL."`
	ExecID         string            `json:"exec_id,omitempty" doc:"The process's name in later calls. Default: a random one."`
	KeepStdinOpen  bool              `json:"keep_stdin_open,omitempty" doc:"Give it an input for the stdin route. A terminal always has one."`
	Terminal       *TerminalSize     `json:"terminal,omitempty" doc:"Run it on a terminal of this size. All of its output is then stdout."`
	Login          bool              `json:"login,omitempty" doc:"Set USER and LOGNAME, and start in the user's home if the sandbox's working directory is /."`
	WholeOutput    bool              `json:"whole_output,omitempty" doc:"Lose no output: rather than drop any, it waits up to a minute for its first attach, and it has ended only once all that it started have closed its stdout and stderr. Output that has been read to its end is not kept."`
}

// TerminalSize is a terminal's size in characters, each from 1 to 65535.
type TerminalSize struct {
	Rows    int `json:"rows"`
	Columns int `json:"columns"`
}

// Process is a background process, running or ended.
type Process struct {
	ExecID    string          `json:"exec_id"`
	PID       int             `json:"pid" doc:"Inside the sandbox."`
	Command   string          `json:"command" doc:"The start of its shell text or arguments."`
	Terminal  bool            `json:"terminal"`
	StartedAt time.Time       `json:"started_at"`
	Result    *ExecResult     `json:"result,omitempty" doc:"Present once it has ended; its stdout and stderr are empty."`
	Request   *ProcessRequest `json:"request,omitempty" doc:"In a list, while it runs: its argv, env and cwd."`
}

// ProcessList is a sandbox's background processes, oldest first.
type ProcessList struct {
	Processes []Process `json:"processes"`
}

// SignalRequest names a signal.
type SignalRequest struct {
	Signal     string `json:"signal" doc:"A name such as TERM or SIGTERM, or a number."`
	LeaderOnly bool   `json:"leader_only,omitempty" doc:"Spare the rest of its process group. Not for a command in a persistent shell."`
}
