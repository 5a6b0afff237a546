package peer

import (
	"context"
	"fmt"
	"net"
	"os"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/internal/thread"
)

// Listen returns a listener on the loopback of the engine's own network namespace.
func (d *Docker) Listen(ctx context.Context) (listener net.Listener, err error) {
	namespace, err := os.Open(fmt.Sprintf("/proc/%d/ns/net", d.daemon.Process.Pid))
	if err != nil {
		return nil, err
	}
	defer namespace.Close()
	if _, err := output(ctx, "nsenter", "--net="+namespace.Name(), "ip", "link", "set", "lo", "up"); err != nil {
		return nil, err
	}
	err = thread.Spend(func() (err error) {
		if err = unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET); err == nil {
			listener, err = net.Listen("tcp", "127.0.0.1:0")
		}
		return err
	})
	return listener, err
}

// Pull runs `docker pull`.
func (d *Docker) Pull(ctx context.Context, image string) error {
	_, err := d.cli(ctx, "pull", "--quiet", image)
	return err
}

// PullAndRun runs `docker pull`, then `docker run`, which leaves its container.
func (d *Docker) PullAndRun(ctx context.Context, image string, argv []string) error {
	err := d.Pull(ctx, image)
	if err == nil {
		_, err = d.runImage(ctx, "--rm=false", image, argv)
	}
	return err
}
