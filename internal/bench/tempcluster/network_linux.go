package tempcluster

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/internal/thread"
)

// hubIP is this process's address on the bridge, and so the API server's.
const subnet, hubIP = "10.77.0.", subnet + "1"

func run(cmd *exec.Cmd) error {
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", cmd, err, out)
	}
	return nil
}

// ip runs commands of that program, one a line.
func ip(ctx context.Context, format string, args ...any) error {
	cmd := exec.CommandContext(ctx, "ip", "-batch", "-")
	cmd.Stdin = strings.NewReader(fmt.Sprintf(format+"\n", args...))
	return run(cmd)
}

func makeBridge(ctx context.Context) error {
	links, err := net.Interfaces()
	if err != nil {
		return err
	}
	if slices.ContainsFunc(links, func(link net.Interface) bool { return link.Flags&(net.FlagUp|net.FlagLoopback) == net.FlagUp }) {
		return errors.New("a temporary cluster needs a network namespace of its own")
	}
	// Unless it is set, a bridge's hardware address changes as ports leave.
	if err := ip(ctx, "link set lo up\nlink add hub address 02:00:00:00:00:01 up type bridge\naddress add %s/24 dev hub", hubIP); err != nil {
		return err
	}
	return carryLoopback("hub")
}

// carryLoopback lets a link of this thread's namespace pass packets of 127.0.0.0/8. A registry may be plain HTTP
// only there, so a pod has no loopback of its own and uses this process's.
func carryLoopback(link string) error {
	return os.WriteFile("/proc/sys/net/ipv4/conf/"+link+"/route_localnet", []byte("1"), 0)
}

// network is a pod's namespace, which lasts through its restarts. Its port on the bridge has the pod's name.
type network struct {
	*os.File
	port, ip string
}

func newNetwork(ctx context.Context, port string, host int) (*network, error) {
	n := &network{port: port, ip: fmt.Sprint(subnet, host)}
	if err := thread.Spend(func() (err error) {
		if err = unix.Unshare(unix.CLONE_NEWNET); err == nil {
			n.File, err = os.Open("/proc/thread-self/ns/net")
		}
		return err
	}); err != nil {
		return nil, fmt.Errorf("make a network namespace: %w", err)
	}
	err := ip(ctx, "link add %s up master hub type veth peer name eth0 netns %s", port, n.path())
	if err == nil {
		err = n.within(func() error {
			const setup = "link set lo up\naddress flush dev lo\nlink set eth0 up\naddress add %s/24 dev eth0\nroute add 127.0.0.0/8 via %s"
			return errors.Join(carryLoopback("eth0"), ip(ctx, setup, n.ip, hubIP))
		})
	}
	if err != nil {
		return nil, errors.Join(err, n.Close())
	}
	return n, nil
}

func (n *network) path() string { return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), n.Fd()) }

// within gives the namespace to the sockets and processes that do makes.
func (n *network) within(do func() error) error {
	return thread.Spend(func() error {
		if err := unix.Setns(int(n.Fd()), unix.CLONE_NEWNET); err != nil {
			return fmt.Errorf("enter the network of %s: %w", n.port, err)
		}
		return do()
	})
}

// Partition has all packets to and from the pod vanish, with no word to either side.
func (p *Pod) Partition(ctx context.Context) error {
	return ip(ctx, "link set %s nomaster", p.network.port)
}

// Rejoin ends a partition.
func (p *Pod) Rejoin(ctx context.Context) error {
	return ip(ctx, "link set %s master hub", p.network.port)
}
