// Package tempcluster runs a whole cluster on this machine: etcd, a Kubernetes API server with the Helm chart installed,
// a registry, and in the place of a kubelet's pods, gateways and nodes as processes with a network namespace each.
package tempcluster

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/client"
	"github.com/sandlot-rl/sandlot/internal/bench/tempnode"
	"github.com/sandlot-rl/sandlot/internal/bench/tempregistry"
)

const (
	// Namespace is where the chart is installed.
	Namespace = "sandlot"
	// RegistryHost is the registry's address, for this process and for each pod.
	RegistryHost = "127.0.0.1:5000"

	gatewayCount, nodeCount = 2, 3
	// waitLimit only stops a hang.
	waitLimit = 2 * time.Minute
)

// Config configures a Cluster.
type Config struct {
	// Binary is the sandlot program, with sandlot-guest beside it.
	Binary string
	// Dir is an empty directory for all state, and for a log of each process.
	Dir string
	// Tools is the directory of etcd, kube-apiserver and helm. Without it they are looked for on PATH.
	Tools string
}

// Cluster is a running cluster. Only one goroutine may start and stop its parts.
type Cluster struct {
	Gateways, Nodes []*Pod
	// Key is the admin key, which the chart has made.
	Key        string
	Kubernetes *Kubernetes

	cfg      Config
	registry *tempregistry.Registry
}

// Check says what the machine lacks.
func (cfg Config) Check() error {
	if os.Geteuid() != 0 {
		return api.Errorf(api.CodeHostUnsupported, "a cluster's nodes need root")
	}
	for _, needed := range [][2]string{
		{cfg.tool("etcd"), "make kube-tools"}, {cfg.tool("kube-apiserver"), "make kube-tools"}, {cfg.tool("helm"), "make kube-tools"},
		{"docker-registry", "the package docker-registry"}, {"ip", "the package iproute2"}, {"nsenter", "the package util-linux"},
	} {
		if _, err := exec.LookPath(needed[0]); err != nil {
			return api.Errorf(api.CodeHostUnsupported, "a cluster needs %s, which %s installs", needed[0], needed[1])
		}
	}
	return nil
}

func (cfg Config) tool(name string) string { return filepath.Join(cfg.Tools, name) }

func (cfg Config) path(name string) string { return filepath.Join(cfg.Dir, name) }

// VolumeRoot is a directory that sandboxes on every node may mount.
func (c *Cluster) VolumeRoot() string { return c.cfg.path("volumes") }

// Start returns once each gateway uses every node. This process must be alone in a new network namespace.
func Start(ctx context.Context, cfg Config) (_ *Cluster, err error) {
	if err := cfg.Check(); err != nil {
		return nil, err
	}
	if err := makeBridge(ctx); err != nil {
		return nil, err
	}
	c := &Cluster{cfg: cfg, Kubernetes: &Kubernetes{cfg: cfg}}
	defer func() {
		if err != nil {
			err = errors.Join(err, c.Stop())
		}
	}()
	if err := errors.Join(os.Mkdir(c.VolumeRoot(), 0o755), c.Kubernetes.boot(ctx)); err != nil {
		return nil, err
	}
	if err := c.install(ctx); err != nil {
		return nil, err
	}
	if err := c.StartRegistry(ctx); err != nil {
		return nil, err
	}
	var starts errgroup.Group
	for _, pod := range c.pods() {
		starts.Go(func() error { return pod.Start(ctx) })
	}
	if err := starts.Wait(); err != nil {
		return nil, err
	}
	return c, c.AwaitWhole(ctx)
}

func (c *Cluster) pods() []*Pod { return slices.Concat(c.Gateways, c.Nodes) }

// AwaitWhole returns once each gateway uses every node.
func (c *Cluster) AwaitWhole(ctx context.Context) error { return c.AwaitNodes(ctx, len(c.Nodes)) }

// AwaitNodes returns once each gateway uses that many.
func (c *Cluster) AwaitNodes(ctx context.Context, want int) error {
	for _, gateway := range c.Gateways {
		if err := Await(ctx, fmt.Sprintf("%s uses %d nodes", gateway.Name, want), func(ctx context.Context) error {
			up, err := gateway.nodesUp(ctx)
			if err == nil && up != want {
				return fmt.Errorf("it uses %d", up)
			}
			return err
		}); err != nil {
			return err
		}
	}
	return nil
}

// Connect returns a client behind a load balancer, as it were. Each call goes to the next gateway, and fails if that is dead,
// which is then passed over for a second.
func (c *Cluster) Connect(key string, opts ...client.Option) (*client.Client, error) {
	var turn atomic.Uint32
	var refusedAt [gatewayCount]atomic.Pointer[time.Time]
	transport := &http.Transport{
		DisableKeepAlives: true, DisableCompression: true,
		DialContext: func(ctx context.Context, network, _ string) (net.Conn, error) {
			i := turn.Add(1) % gatewayCount
			if at := refusedAt[i].Load(); at != nil && time.Since(*at) < time.Second {
				i = (i + 1) % gatewayCount
			}
			conn, err := new(net.Dialer).DialContext(ctx, network, c.Gateways[i].address())
			if err != nil {
				refusedAt[i].Store(new(time.Now()))
			}
			return conn, err
		},
	}
	return client.New(c.Gateways[0].URL(), key, append(opts, client.WithHTTPClient(&http.Client{Transport: transport}))...)
}

// StartRegistry starts it, with all that it held before.
func (c *Cluster) StartRegistry(ctx context.Context) (err error) {
	if c.registry, err = tempregistry.Start(ctx, c.cfg.path("registry"), 0); err != nil {
		return err
	}
	listener, err := net.Listen("tcp", RegistryHost)
	if err == nil {
		c.registry.Serve(listener)
	}
	return err
}

// StopRegistry kills it.
func (c *Cluster) StopRegistry() error {
	if c.registry == nil {
		return nil
	}
	return c.registry.Close()
}

// Stop ends every process and sandbox. After tempnode.ErrSandboxesRemain, the directory is what finds them.
func (c *Cluster) Stop() error {
	pods := c.pods()
	errs := make([]error, len(pods))
	var stops errgroup.Group
	for i, pod := range pods {
		stops.Go(func() error {
			if errs[i] = pod.Stop(); slices.Contains(c.Nodes, pod) {
				errs[i] = errors.Join(errs[i], c.empty(pod))
			}
			return pod.network.Close()
		})
	}
	err := stops.Wait()
	c.Kubernetes.Kill()
	c.Kubernetes.etcd.kill()
	return errors.Join(append(errs, err, c.StopRegistry())...)
}

// empty has a plain node adopt and destroy what a pod has left, whatever state that ended in.
func (c *Cluster) empty(pod *Pod) error {
	heir, err := tempnode.Start(context.Background(), tempnode.Config{
		Binary: c.cfg.Binary, DataDir: pod.DataDir, Env: []string{c.runDirVariable()}, Flags: []string{"--monitor=false"},
	})
	if err != nil {
		return fmt.Errorf("%w in %s: %w", tempnode.ErrSandboxesRemain, pod.DataDir, err)
	}
	return heir.Stop()
}

// runDirVariable keeps the nodes' ranges of host IDs apart.
func (c *Cluster) runDirVariable() string { return "SANDLOT_RUN_DIR=" + c.cfg.path("run") }

// Await tries until try succeeds.
func Await(ctx context.Context, what string, try func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, waitLimit)
	defer cancel()
	var last error
	for ; ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
		err := try(ctx)
		if err == nil || errors.Is(err, errExited) {
			return err
		}
		if last == nil || ctx.Err() == nil {
			last = err
		}
	}
	return fmt.Errorf("gave up waiting until %s: %w", what, errors.Join(last, ctx.Err()))
}
