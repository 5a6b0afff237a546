package bench

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"time"

	"github.com/sandlot-rl/sandlot/api"
)

const (
	// ownNetwork is set for a bench that has a network namespace to itself.
	ownNetwork     = "SANDLOT_BENCH_OWN_NETWORK"
	fixtureAddress = "10.9.0.1"
)

// measureEgress runs in a bench of its own, so that nothing is added to the host's network.
func measureEgress(ctx context.Context, r *rig, result *Result) error {
	if os.Getenv(ownNetwork) != "" {
		return measureEgressHere(ctx, r, result)
	}
	inner := exec.CommandContext(ctx, r.Binary, "bench", "--json", "--only", "egress", "--image", r.Image, "--pool", strconv.Itoa(r.PoolSize), "--samples", strconv.Itoa(r.Samples))
	inner.Env, inner.Stderr = append(os.Environ(), ownNetwork+"=1"), os.Stderr
	inner.SysProcAttr, inner.Cancel = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET, Setpgid: true}, func() error { return inner.Process.Signal(os.Interrupt) }
	out, err := inner.Output()
	var report Report
	if err == nil {
		err = json.Unmarshal(out, &report)
	}
	if err == nil {
		*result = report.Results[0]
	}
	return errors.Join(ctx.Err(), err)
}

// prepareOwnNetwork comes before any node, as those listen on loopback.
func prepareOwnNetwork(ctx context.Context) error {
	if os.Getenv(ownNetwork) == "" {
		return nil
	}
	if out, err := exec.CommandContext(ctx, "sh", "-ec", "ip link set lo up; ip addr add "+fixtureAddress+" dev lo").CombinedOutput(); err != nil {
		return fmt.Errorf("set up a fixture with iproute2: %w: %s", err, out)
	}
	return nil
}

// serveFixture takes in all that comes to its first port, and sends that many bytes from its second.
func serveFixture(bytes int64) (ports [2]int, stop func() error, err error) {
	var listeners [2]net.Listener
	for i, serve := range [...]func(net.Conn){
		func(conn net.Conn) { _, _ = io.Copy(io.Discard, conn) },
		func(conn net.Conn) {
			for block, left := make([]byte, 1<<20), bytes; left > 0; left -= 1 << 20 {
				_, _ = conn.Write(block) // the sandbox counts what arrives
			}
		},
	} {
		if listeners[i], err = net.Listen("tcp", fixtureAddress+":0"); err != nil {
			return ports, nil, err
		}
		ports[i] = listeners[i].Addr().(*net.TCPAddr).Port
		go func() {
			for conn, err := listeners[i].Accept(); err == nil; conn, err = listeners[i].Accept() {
				serve(conn)
				conn.Close()
			}
		}()
	}
	return ports, func() error { return errors.Join(listeners[0].Close(), listeners[1].Close()) }, nil
}

func measureEgressHere(ctx context.Context, r *rig, result *Result) error {
	r.nodeFlags = []string{"--egress-open", fixtureAddress}
	if err := r.startWarmNode(ctx); err != nil {
		return err
	}
	mebibytes := int64(r.Samples)
	ports, stop, err := serveFixture(mebibytes << 20)
	if err != nil {
		return err
	}
	r.stopOthers = append(r.stopOthers, stop)
	before, err := r.baseline(ctx)
	if err != nil {
		return err
	}
	network := &api.Network{Allow: []string{fixtureAddress}}
	create := func(ctx context.Context, network *api.Network) (took time.Duration, err error) {
		var sandbox *api.Sandbox
		if took, err = r.atRest(func(ctx context.Context) (err error) {
			sandbox, err = r.node.Create(ctx, api.CreateRequest{Image: r.image, Network: network})
			return err
		})(ctx); err != nil {
			return 0, err
		}
		return took, r.node.Destroy(ctx, sandbox.ID)
	}
	var without latencies
	with, err := sample(ctx, max(1, r.Samples/4), func(ctx context.Context) (time.Duration, error) {
		plain, errPlain := create(ctx, nil)
		without = append(without, plain)
		took, err := create(ctx, network)
		return took, errors.Join(errPlain, err)
	})
	if err != nil {
		return err
	}
	p50, _ := with.figures("create", "without a network", without[1:])
	result.add(p50.timesAsFast(0.5, "without a network"))

	sandbox, err := r.node.Create(ctx, api.CreateRequest{Image: r.image, Network: network})
	if err != nil {
		return err
	}
	for i, command := range [...]string{
		fmt.Sprintf("dd if=/dev/zero bs=1M count=%d > /dev/tcp/%s/%d", mebibytes, fixtureAddress, ports[0]),
		fmt.Sprintf("dd of=/dev/null bs=1M < /dev/tcp/%s/%d 2>&1 | grep '^%d bytes'", fixtureAddress, ports[1], mebibytes<<20),
	} {
		took, err := sample(ctx, 3, operation(func(ctx context.Context) error { return r.exec(ctx, sandbox.ID, api.ExecRequest{Command: command}) }).timed)
		if err != nil {
			return err
		}
		result.add(figure([...]string{"sent", "received"}[i], float64(mebibytes<<23)/took.percentile(50)/1e6, "Gbit/s").atLeast(1))
	}
	if err := r.node.Destroy(ctx, sandbox.ID); err != nil {
		return err
	}
	after, _, err := r.countUntilClean(ctx, before, 10*time.Second)
	addLeftovers(result, before, after)
	result.note("%d creates each, in turn, with a warm pool. A transfer is %d MiB on one connection, to or from a server on the node's host.", len(with), mebibytes)
	return err
}
