package native

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/internal/security/egress"
)

// HasNetwork reports whether the box has a device beside loopback, which then needs a gateway.
func (b *Box) HasNetwork() bool { return b.networked.Load() }

// OpenNetwork gives the box its device, unless it has one. That stays with the box, whatever becomes of the link.
func (b *Box) OpenNetwork() (egress.Link, error) {
	link, err := egress.OpenLink(b.guest.fd, b.gvisor)
	if err == nil && b.networked.Swap(true) && !b.gvisor {
		link.Stale = egress.OutsideConnections(b.guest.pid)
	}
	return link, err
}

// checkIsolation confirms, by what the kernel says of a guest, what its set-up should have done.
func (b *Box) checkIsolation() error {
	dir := "/proc/" + strconv.Itoa(b.guest.pid)
	for _, kind := range [...]string{"user", "pid", "mnt", "net", "ipc"} {
		theirs, err := os.Readlink(dir + "/ns/" + kind)
		if ours, errOurs := os.Readlink("/proc/self/ns/" + kind); err != nil || errOurs != nil || theirs == ours {
			return errors.Join(fmt.Errorf("the sandbox has no %s namespace of its own", kind), err, errOurs)
		}
	}
	routes, err := os.ReadFile(dir + "/net/route")
	for _, route := range strings.Split(strings.TrimSpace(string(routes)), "\n")[1:] {
		if !b.HasNetwork() && !b.sharesNetwork || !strings.HasPrefix(route, egress.DeviceName+"\t") {
			return fmt.Errorf("the sandbox has a route that is not ours: %q", route)
		}
	}
	if mode := statusOf(b.guest.pid, "Seccomp"); err == nil && (len(mode) != 1 || mode[0] != "2") {
		return errors.New("the sandbox has no seccomp filter")
	}
	return err
}

// Identity is how the kernel tells a box's processes from others.
type Identity struct {
	// Slot is unique on the host while the box lives.
	Slot int
	// NamespaceDevice and NamespaceInode are those of its PID namespace.
	NamespaceDevice, NamespaceInode uint64
}

// A host user ID from FirstHostID on is in slot (ID - FirstHostID) / SlotStride, of Slots.
const (
	FirstHostID = firstHostID
	SlotStride  = rangeStride
	Slots       = rangeCount
)

// Identity returns the box's.
func (b *Box) Identity() (Identity, error) {
	var st unix.Stat_t
	err := unix.Stat(fmt.Sprintf("/proc/%d/ns/pid", b.guest.pid), &st)
	return Identity{int(b.ids), st.Dev, st.Ino}, err
}
