package guest

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/guest/wire"
)

const defaultPath = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// sandbox holds what every command starts from. It does not change.
type sandbox struct {
	env, secrets []string
	userSpec     string
	user         *user    // userSpec as it resolved at the start
	accounts     accounts // as they were at the start, if small
	cwd          string
	hadShell     bool
	shell        string
	filters      []string
	cpus         int
	hostCPUs     []int
	memoryBytes  int64
}

// enterRoot moves the guest into the root that the runtime has mounted over the blank's.
func enterRoot() error {
	// A path enters a mount that covers the root only by way of "..".
	if err := errors.Join(unix.Chroot("/.."), unix.Chdir("/")); err != nil {
		return fmt.Errorf("enter the root: %w", err)
	}
	var fs unix.Statfs_t
	if err := unix.Statfs("/", &fs); err != nil || fs.Type != unix.OVERLAYFS_SUPER_MAGIC {
		return errors.Join(errors.New("the sandbox's root is not attached"), err)
	}
	return nil
}

// newSandbox takes in shell the guest's own copy of the image's, if it has made one.
func newSandbox(req *wire.Start, shell string) (*sandbox, error) {
	req.Shell = cmp.Or(req.Shell, shell)
	box := &sandbox{hadShell: req.Inherited || req.Shell != "" || findShell() != ""}
	return box, box.configure(req)
}

// configure takes the request's settings. A user or directory that it has already is not looked up again.
func (box *sandbox) configure(req *wire.Start) (err error) {
	box.env = overrideEnv(overrideEnv([]string{defaultPath, "HOSTNAME=sandlot"}, req.Env), req.Secrets)
	box.secrets, box.cpus, box.memoryBytes = req.Secrets, int(req.CPUs), req.MemoryBytes
	box.shell, box.filters = req.Shell, req.Filters
	if box.hostCPUs, err = allowedCPUs(); err != nil {
		return err
	}
	if box.user == nil || req.User != box.userSpec {
		const maxKept = 64 << 10
		files := readAccounts()
		if files.refused != nil { // or the sandbox would keep a wrong home and group
			return blameIf(req.Inherited, files.refused)
		}
		if box.user, err = files.lookup(req.User); err != nil {
			return blameIf(req.Inherited, err)
		}
		if box.userSpec = req.User; len(files.passwd)+len(files.group) <= maxKept {
			box.accounts = files
		}
	}
	cwd := "/" + strings.TrimPrefix(req.Cwd, "/")
	known := req.Inherited || cwd == box.cwd // if it is gone, commands fail as they would in the source
	if box.cwd = cwd; known {
		return nil
	}
	dir, _, err := makeDirs(cwd, box.user.owner())
	if err != nil {
		return pathError("make the working directory", cwd, err)
	}
	return unix.Close(dir)
}

func blameIf(workload bool, err error) error {
	if typed, ok := errors.AsType[*api.Error](err); ok {
		return blameWorkload(workload, typed)
	}
	return err
}

// absolute starts a relative path from the working directory. It leaves ".." to the kernel.
func (box *sandbox) absolute(path string) string {
	switch {
	case path == "":
		return box.cwd
	case path[0] == '/':
		return path
	}
	return strings.TrimSuffix(box.cwd, "/") + "/" + path
}

// locate is absolute for a path that may also be "~", or start with "~/", which is that user's home.
func (box *sandbox) locate(path string, u *user) string {
	switch {
	case path == "~":
		return u.home
	case strings.HasPrefix(path, "~/"):
		return strings.TrimSuffix(u.home, "/") + path[1:]
	}
	return box.absolute(path)
}

// resolveUser reads the user afresh, since commands add users and groups. The default user keeps
// working whatever has become of /etc/passwd.
func (box *sandbox) resolveUser(spec string) (*user, error) {
	u, err := readAccounts().lookup(cmp.Or(spec, box.userSpec))
	missing, failed := errors.AsType[*api.Error](err)
	switch {
	case !failed:
		return u, err
	case spec == "":
		return box.user, nil
	}
	_, errAtStart := box.accounts.lookup(spec)
	return nil, blameWorkload(errAtStart == nil, missing)
}

// overrideEnv returns base with the variables of over put in, each name once.
func overrideEnv(base, over []string) []string {
	if len(over) == 0 {
		return base[:len(base):len(base)]
	}
	env := make([]string, 0, len(base)+len(over))
	place := make(map[string]int, cap(env))
	for _, list := range [...][]string{base, over} {
		for _, entry := range list {
			name, _, _ := strings.Cut(entry, "=")
			if i, found := place[name]; found {
				env[i] = entry
			} else {
				place[name] = len(env)
				env = append(env, entry)
			}
		}
	}
	return env
}

func getenv(env []string, name string) (string, bool) {
	for _, entry := range env {
		if key, value, _ := strings.Cut(entry, "="); key == name {
			return value, true
		}
	}
	return "", false
}
