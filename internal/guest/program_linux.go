package guest

import (
	"errors"
	"fmt"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/guest/wire"
)

// program is a request made ready for execve.
type program struct {
	path      string
	argv, env []string
	cwd       string
	user      *user
	// Texts that the program finds on descriptors 3 and 4, if not empty.
	startup, script string
	// The request left these to the sandbox, so if they fail, the workload has broken them.
	defaultCwd, shell bool
}

// Longer shell text goes by descriptor, as the kernel bounds an argument.
const maxInlineCommand = api.MaxArgBytes

// bashStartup makes a plain `bash -c` read ~/.bashrc as an interactive shell would, in silence and
// without /etc/profile, which resets PATH. Most rc files stop early unless $- holds an i or PS1 is
// set. The file sources itself so that the rc's own `return` ends the rc alone.
const bashStartup = `if [[ ${__sandlot_rc+set} ]]; then __sandlot_rc=${__sandlot_rc//\$\$-/'${$}-'}; eval "${__sandlot_rc//\$-/i}"; return; fi
unset BASH_ENV
trap 'builtin exit 125' EXIT; ` + disarmExit + `
{ __sandlot_rc=$(<~/.bashrc) __sandlot_cwd=$PWD PS1='\$ '; . /dev/fd/3 || :; set +eux +o pipefail; disown -a; } </dev/null >/dev/null 2>&1
unset -f exec exit; trap - EXIT ERR
exec 3<&-
[[ $PWD == "$__sandlot_cwd" ]] || builtin cd -- "$__sandlot_cwd"
unset __sandlot_rc __sandlot_cwd PS1
`

// disarmExit keeps an rc file that ends in `exec zsh` from taking the place of every command.
const disarmExit = "exec() { :; }; exit() { :; }"

// newProgram settles who runs the request, where, and with what variables.
func (box *sandbox) newProgram(req *wire.Exec) (*program, error) {
	u, err := box.resolveUser(req.User)
	if err != nil {
		return nil, err
	}
	p := &program{argv: req.Argv, env: overrideEnv(box.env, req.Env), cwd: box.locate(req.Cwd, u), user: u, defaultCwd: req.Cwd == ""}
	if _, set := getenv(p.env, "HOME"); !set {
		p.env = append(p.env, "HOME="+u.home)
	}
	if req.Login {
		p.logIn(box)
	}
	if _, set := getenv(p.env, "TERM"); !set && req.Rows > 0 {
		p.env = append(p.env, "TERM=xterm")
	}
	return p, nil
}

func (p *program) logIn(box *sandbox) {
	if name := p.user.name; name != "" && !strings.Contains(name, "\x00") {
		p.env = overrideEnv([]string{"USER=" + name, "LOGNAME=" + name}, p.env)
	}
	var st unix.Stat_t
	if p.defaultCwd && box.cwd == "/" && unix.Stat(p.user.home, &st) == nil && st.Mode&unix.S_IFMT == unix.S_IFDIR {
		p.cwd = p.user.home
	}
}

// prepareShell returns the sandbox's shell, with no arguments yet.
func (box *sandbox) prepareShell(req *wire.Exec) (*program, error) {
	p, err := box.newProgram(req)
	if err != nil {
		return nil, err
	}
	if p.path, p.shell = box.shell, true; p.path == "" {
		p.path = findShell() // one that the workload has installed
	}
	if p.path == "" {
		return nil, blameWorkload(box.hadShell, api.Errorf(api.CodeCommandNotFound, "the sandbox has neither /bin/bash nor /bin/sh to run shell text: give argv instead"))
	}
	return p, nil
}

func (box *sandbox) prepare(req *wire.Exec) (*program, error) {
	if len(req.Argv) > 0 {
		p, err := box.newProgram(req)
		if err == nil {
			err = p.findInPath()
		}
		return p, err
	}
	p, err := box.prepareShell(req)
	if err != nil {
		return nil, err
	}
	p.argv = []string{p.path[strings.LastIndexByte(p.path, '/')+1:], "-c", req.Command}
	if req.Command[0] == '-' || req.Command[0] == '+' {
		p.argv[2] = " " + req.Command // or the shell would take it for an option
	}
	if len(p.argv[2]) > maxInlineCommand {
		p.argv[2], p.script = ". /dev/fd/4", "exec 4<&-; "+req.Command
	}
	// An image that sets BASH_ENV has chosen its own start-up file.
	if _, set := getenv(p.env, "BASH_ENV"); !set && p.argv[0] == "bash" && hasBashrc(p.env) {
		p.env, p.startup = append(p.env, "BASH_ENV=/dev/fd/3"), bashStartup
	}
	return p, nil
}

func findShell() string {
	for _, path := range [...]string{"/bin/bash", "/usr/bin/bash", "/usr/local/bin/bash", "/bin/sh"} {
		if isExecutable(path) {
			return path
		}
	}
	return ""
}

// hasBashrc reports whether ~/.bashrc does anything. Debian's for root is all comments.
func hasBashrc(env []string) bool {
	home, _ := getenv(env, "HOME")
	text, _ := readSmallFile(home+"/.bashrc", 1<<20)
	for line := range strings.Lines(text) {
		if line = strings.TrimSpace(line); line != "" && line[0] != '#' {
			return true
		}
	}
	return false
}

func (p *program) findInPath() error {
	name := p.argv[0]
	if strings.Contains(name, "/") {
		p.path = name
		return nil
	}
	search, _ := getenv(p.env, "PATH")
	var unusable string
	for dir := range strings.SplitSeq(search, ":") {
		if !strings.HasPrefix(dir, "/") {
			dir = p.cwd + "/" + dir
		}
		if p.path = dir + "/" + name; isExecutable(p.path) {
			return nil
		}
		if st := new(unix.Stat_t); unusable == "" && unix.Stat(p.path, st) == nil && requireRegular(st) == nil {
			unusable = p.path
		}
	}
	if unusable != "" {
		return api.Errorf(api.CodeNotExecutable, "%q has no permission to run", unusable)
	}
	return api.Errorf(api.CodeCommandNotFound, "%q is not in the sandbox's PATH (%s)", name, search)
}

func isExecutable(path string) bool {
	var st unix.Stat_t
	return unix.Stat(path, &st) == nil && st.Mode&unix.S_IFMT == unix.S_IFREG && st.Mode&0o111 != 0
}

// execError explains why execve refused the program.
func (p *program) execError(errno unix.Errno) error {
	var err *api.Error
	switch errno {
	case unix.ENOENT, unix.ENOTDIR:
		path := p.path
		if path[0] != '/' {
			path = p.cwd + "/" + path
		}
		if isExecutable(path) {
			err = api.Errorf(api.CodeCommandNotFound, "run %q: its interpreter or loader is missing", p.path)
		} else {
			err = api.Errorf(api.CodeCommandNotFound, "run %q: %w", p.path, errno)
		}
	case unix.E2BIG:
		return api.Errorf(api.CodeTooLarge, "run %q: the arguments and environment are over the kernel's limit", p.path)
	case unix.ENOMEM, unix.EAGAIN:
		return limitError(errno)
	case unix.EIO:
		return fmt.Errorf("run %q: %w", p.path, errno)
	default:
		err = api.Errorf(api.CodeNotExecutable, "run %q: %w", p.path, errno)
	}
	return blameWorkload(p.shell, err)
}

func (p *program) cwdError(errno unix.Errno) error {
	err := pathError("enter the working directory", p.cwd, errno)
	if typed, ok := errors.AsType[*api.Error](err); ok {
		return blameWorkload(p.defaultCwd, typed)
	}
	return err
}

func limitError(errno unix.Errno) error {
	if errno == unix.EAGAIN {
		return api.Errorf(api.CodeLimitReached, "start the command: the sandbox is at its process limit")
	}
	return api.Errorf(api.CodeLimitReached, "start the command: the sandbox is at its memory limit")
}

func blameWorkload(guilty bool, err *api.Error) *api.Error {
	if guilty {
		err.Blame = api.BlameWorkload
	}
	return err
}
