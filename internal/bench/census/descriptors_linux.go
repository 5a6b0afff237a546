package census

import (
	"errors"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// DescriptorKinds counts the node's descriptors by what they lead to. It leaves out its threads' mount namespaces,
// and the live TCP sockets of its own network namespace, of which gateways and peers keep as many as they like.
func (s Subject) DescriptorKinds() (map[string]int, error) {
	const inodeColumn = 9
	isLiveTCP := map[string]bool{}
	for _, name := range [...]string{"net/tcp", "net/tcp6"} {
		table, err := os.ReadFile(s.nodePath(name))
		if ignoreGone(err) != nil { // a kernel may lack IPv6
			return nil, err
		}
		for line := range strings.Lines(string(table)) {
			if fields := strings.Fields(line); len(fields) > inodeColumn {
				isLiveTCP["socket:["+fields[inodeColumn]+"]"] = true
			}
		}
	}
	namespaces, errNamespaces := s.mountNamespaces()
	entries, err := os.ReadDir(s.nodePath("fd"))
	kinds := map[string]int{}
	for _, entry := range entries {
		path := s.nodePath("fd/" + entry.Name())
		target, errLink := os.Readlink(path)
		if err = errors.Join(err, ignoreGone(errLink)); errLink != nil || isLiveTCP[target] || namespaces[target] != "" {
			continue
		}
		var protocol [32]byte
		if size, err := unix.Getxattr(path, "system.sockprotoname", protocol[:]); err == nil {
			target = unix.ByteSliceToString(protocol[:size]) + " socket"
		}
		kinds[strings.TrimRight(target, ":[0123456789]")]++
	}
	return kinds, errors.Join(err, errNamespaces)
}
