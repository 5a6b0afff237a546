package guest

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/api"
)

// sudoer is the one account, beside root, that Sudo serves.
const sudoer = "user"

// sudoCall is a command line of sudo.
type sudoCall struct {
	user, group       string
	keepEnv, setHome  bool
	login, shell      bool
	onlyAuthenticates bool
	kept, env, argv   []string
}

// Sudo runs a command as another user, with the options that scripts commonly give sudo. It returns only if it runs none.
func Sudo(args []string) error {
	call, err := parseSudo(args)
	if err != nil {
		return err
	}
	files := readAccounts()
	caller, err := files.lookup(strconv.Itoa(os.Getuid()))
	switch {
	case err != nil || caller.uid != 0 && caller.name != sudoer:
		return errors.New("only root and " + sudoer + " may use it")
	case os.Geteuid() != 0:
		return errors.New("setuid programs do not work in this sandbox")
	case len(call.argv) == 0 && !call.login && !call.shell:
		if call.onlyAuthenticates {
			return nil
		}
		return errors.New("give a command, -i or -s")
	}
	if call.user == "" && call.group != "" {
		call.user = strconv.Itoa(os.Getuid()) // -g alone changes only the group
	}
	target, err := files.lookup(strings.TrimPrefix(call.user, "#") + ":" + strings.TrimPrefix(call.group, "#"))
	if err != nil {
		return err
	}
	p := &program{argv: call.command(), env: call.environment(caller, target), cwd: "."}
	groups := make([]int, len(target.groups))
	for i, gid := range target.groups {
		groups[i] = int(gid)
	}
	if err := cmp.Or(syscall.Setgroups(groups), syscall.Setgid(int(target.gid)), syscall.Setuid(int(target.uid))); err != nil {
		return fmt.Errorf("become user %d: %w", target.uid, err)
	}
	if call.login {
		_ = unix.Chdir(target.home) // a user without a home stays where it is
	}
	if err := p.findInPath(); api.CodeOf(err) == api.CodeCommandNotFound {
		return errors.New(p.argv[0] + ": command not found")
	} else if err != nil {
		return err
	}
	if err = unix.Exec(p.path, p.argv, p.env); errors.Is(err, unix.ENOEXEC) { // a script with no #! line
		err = unix.Exec("/bin/sh", slices.Concat([]string{"sh", p.path}, p.argv[1:]), p.env)
	}
	return fmt.Errorf("run %q: %w", p.path, err)
}

var sudoLongOptions = map[string]string{
	"user": "u", "group": "g", "preserve-env": "E", "set-home": "H", "login": "i", "shell": "s", "prompt": "p",
	"non-interactive": "n", "stdin": "S", "validate": "v", "reset-timestamp": "k",
}

func parseSudo(args []string) (call sudoCall, _ error) {
	for len(args) > 0 {
		arg := args[0]
		if arg == "--" {
			args = args[1:]
			break
		}
		if strings.Index(arg, "=") > 0 && arg[0] != '-' && arg[0] != '/' {
			call.env, args = append(call.env, arg), args[1:]
			continue
		}
		if !strings.HasPrefix(arg, "-") {
			break
		}
		letters := arg[1:]
		if long, isLong := strings.CutPrefix(arg, "--"); isLong {
			name, value, _ := strings.Cut(long, "=")
			if letters = cmp.Or(sudoLongOptions[name], "?") + value; name == "preserve-env" && value != "" {
				call.kept, letters = append(call.kept, strings.Split(value, ",")...), ""
			}
		}
		for args = args[1:]; letters != ""; {
			letter := letters[0]
			var value string
			if letters = letters[1:]; strings.IndexByte("ugp", letter) >= 0 {
				if value, letters = letters, ""; value == "" && len(args) == 0 {
					return call, errors.New(arg + " needs a value")
				} else if value == "" {
					value, args = args[0], args[1:]
				}
			}
			if !call.set(letter, value) {
				return call, errors.New(arg + " is not among this sudo's options, which are -u, -g, -E, -H, -i, -s, -n, -S, -p, -k and -v")
			}
		}
	}
	call.argv = args
	return call, nil
}

func (call *sudoCall) set(option byte, value string) (known bool) {
	switch option {
	case 'u':
		call.user = value
	case 'g':
		call.group = value
	case 'E':
		call.keepEnv = true
	case 'H':
		call.setHome = true
	case 'i':
		call.login = true
	case 's':
		call.shell = true
	case 'k', 'v':
		call.onlyAuthenticates = true
	case 'n', 'S', 'p': // there is no password to ask for
	default:
		return false
	}
	return true
}

func (call *sudoCall) command() []string {
	if !call.login && !call.shell {
		return call.argv
	}
	argv := []string{cmp.Or(findShell(), "sh")}
	if call.login {
		argv = append(argv, "-l")
	}
	if len(call.argv) > 0 {
		argv = append(argv, "-c", sudoShellText(call.argv))
	}
	return argv
}

// sudoShellText quotes all but variables, which sudo's -i and -s leave for the shell to expand.
func sudoShellText(argv []string) string {
	var text []byte
	for _, arg := range argv {
		for _, b := range []byte(arg) {
			switch lower := b | 0x20; {
			case b == '\n':
				text = append(text, "'\n'"...)
			case b >= 0x80, lower >= 'a' && lower <= 'z', b >= '0' && b <= '9', b == '_', b == '$':
				text = append(text, b)
			default:
				text = append(text, '\\', b)
			}
		}
		if arg == "" {
			text = append(text, "''"...)
		}
		text = append(text, ' ')
	}
	return string(text)
}

func (call *sudoCall) environment(caller, target *user) []string {
	env := []string{"HOME=" + target.home}
	for _, entry := range os.Environ() {
		name, _, _ := strings.Cut(entry, "=")
		if call.keepEnv && (name != "HOME" || !call.setHome && !call.login) || slices.Contains(call.kept, name) ||
			name == "TERM" || name == "LANG" || name == "TZ" || strings.HasPrefix(name, "LC_") {
			env = append(env, entry)
		}
	}
	return overrideEnv(env, append([]string{
		defaultPath, "USER=" + target.name, "LOGNAME=" + target.name,
		"SUDO_USER=" + caller.name, "SUDO_UID=" + strconv.Itoa(os.Getuid()), "SUDO_GID=" + strconv.Itoa(os.Getgid()),
	}, call.env...))
}
