package native

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/api"
)

const maxMirroredSockets = 64

// Mirror is a socket in one box's files that stands for a server's in another's.
type Mirror struct {
	*net.UnixListener
	from, to *Box
	path     string
}

// MirrorSockets puts a Mirror in the place of each of the box's dead copies of sockets that another box listens on.
// Sharing a network does not do that, as such sockets are found through files. The caller closes them.
func (b *Box) MirrorSockets(other *Box, copies []string) (mirrors []*Mirror, _ error) {
	if len(copies) == 0 {
		return nil, nil
	}
	bound, err := other.listeningNames()
	if err != nil {
		return nil, err
	}
	root, err := b.openOfGuest("root", unix.O_PATH)
	if err != nil {
		return nil, err
	}
	defer unix.Close(root)
	for _, name := range copies {
		// The kernel knows only the name that was bound: a relative one, or a draft with a suffix, as supervisord's is.
		base := path.Base(name)
		if at, _ := slices.BinarySearch(bound, base); at == len(bound) || !strings.HasPrefix(bound[at], base) || len(mirrors) == maxMirroredSockets {
			continue
		}
		// The names are the workload's, so one that cannot be served is no fault of the platform's.
		if listener, err := b.replaceSocket(root, name); err == nil {
			mirrors = append(mirrors, &Mirror{listener, b, other, name})
		}
	}
	return mirrors, nil
}

// listeningNames returns, in order, the last element of each path that a stream socket listens on.
func (b *Box) listeningNames() (names []string, _ error) {
	fd, err := b.openOfGuest("net/unix", unix.O_RDONLY)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), "the list of sockets")
	defer file.Close()
	table, err := io.ReadAll(io.LimitReader(file, 16<<20))
	for line := range strings.Lines(string(table)) {
		const listening, stream = "00010000", "0001"
		if fields := strings.Fields(line); len(fields) > 7 && fields[3] == listening && fields[4] == stream {
			_, name, _ := strings.Cut(strings.TrimSuffix(line, "\n"), " "+fields[6]+" "+fields[7])
			names = append(names, path.Base(fields[7]+name))
		}
	}
	slices.Sort(names)
	return names, err
}

func (b *Box) replaceSocket(root int, name string) (listener *net.UnixListener, _ error) {
	dir, err := resolve(root, path.Dir(name), unix.RESOLVE_IN_ROOT)
	if err != nil {
		return nil, err
	}
	defer unix.Close(dir)
	var st unix.Stat_t
	base := path.Base(name)
	if err := unix.Fstatat(dir, base, &st, unix.AT_SYMLINK_NOFOLLOW); err != nil || st.Mode&unix.S_IFMT != unix.S_IFSOCK {
		return nil, errors.Join(unix.ENOTSOCK, err)
	}
	// Under a short name first, as a socket's path has little room.
	const draft = ".sandlot-socket"
	if err := asHostUser(int(st.Uid), int(st.Gid), func() (err error) {
		if listener, err = net.ListenUnix("unix", &net.UnixAddr{Name: "/proc/self/fd/" + strconv.Itoa(dir) + "/" + draft}); err != nil {
			return err
		}
		listener.SetUnlinkOnClose(false)
		return errors.Join(unix.Fchmodat(dir, draft, st.Mode&0o777, 0), unix.Renameat(dir, draft, dir, base))
	}); err != nil {
		if listener != nil {
			listener.Close()
		}
		return nil, err
	}
	return listener, nil
}

// Dial connects to the real server as the user who has connected to the mirror, since a database may go by that.
func (m *Mirror) Dial(client *net.UnixConn) (server net.Conn, _ error) {
	var peer *unix.Ucred
	raw, err := client.SyscallConn()
	if err == nil {
		err = raw.Control(func(fd uintptr) { peer, _ = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
	}
	if peer == nil {
		return nil, errors.Join(errors.New("the client is unknown"), err)
	}
	var from, to int
	if err := errors.Join(m.from.withGuest(func(*process) error { from = m.from.rootID(); return nil }),
		m.to.withGuest(func(*process) error { to = m.to.rootID(); return nil })); err != nil {
		return nil, err
	}
	uid, gid := int(peer.Uid)-from, int(peer.Gid)-from
	if min(uid, gid) < 0 || max(uid, gid) > api.MaxID {
		return nil, fmt.Errorf("user %d is not of the sandbox", peer.Uid)
	}
	socket, err := m.to.OpenPath(m.path)
	if err != nil {
		return nil, err
	}
	defer unix.Close(socket)
	err = asHostUser(to+uid, to+gid, func() (err error) {
		server, err = net.Dial("unix", "/proc/self/fd/"+strconv.Itoa(socket))
		return err
	})
	return server, err
}
