package tempcluster

import (
	"context"
	"fmt"
	"os/exec"
	"slices"
	"syscall"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/client"
)

// enterPod puts the service account's files, in $0, where a kubelet does, and names the host. Both namespaces are new and private.
const enterPod = `echo "$HOSTNAME" >/proc/sys/kernel/hostname && mount -t tmpfs tmpfs /var/run && mkdir -p /var/run/secrets/kubernetes.io &&
ln -s "$0" /var/run/secrets/kubernetes.io/serviceaccount && exec "$@"`

// Pod is a gateway or a node, with the chart's arguments, environment and service account, and a client of it alone that never retries.
type Pod struct {
	*client.Client

	Name, DataDir string
	// Token is its service account's.
	Token string

	cfg       Config
	args, env []string
	network   *network
	process   *process
}

func (p *Pod) accountDir() string { return p.DataDir + ".account" }

// Kubeconfig returns the file that the first gateway and the first node have in place of a service account's.
func (p *Pod) Kubeconfig() string { return p.DataDir + ".kubeconfig" }

func (p *Pod) address() string { return p.network.ip + ":7070" }

// URL returns where it listens.
func (p *Pod) URL() string { return "http://" + p.address() }

// PID returns the ID of its process, which must be running.
func (p *Pod) PID() int { return p.process.pid.Pid }

// Connect returns another client like its own.
func (p *Pod) Connect(key string) (*client.Client, error) {
	return client.New(p.URL(), key, client.WithRetryFor(0), client.WithHTTPClient(direct))
}

// Start returns once it answers the chart's probe. The flags follow the chart's.
func (p *Pod) Start(ctx context.Context, flags ...string) (err error) {
	cmd := exec.Command("nsenter", slices.Concat([]string{"--net=" + p.network.path(), "sh", "-c", enterPod, p.accountDir(), p.cfg.Binary}, p.args, flags)...)
	cmd.Env = slices.Clone(p.env)
	if p.process, err = spawn(cmd, p.DataDir+".log", syscall.CLONE_NEWNS|syscall.CLONE_NEWUTS); err != nil {
		return err
	}
	return p.process.awaitReady(ctx, p.Name, func(ctx context.Context) error { return isHealthy(ctx, p.URL()+"/healthz") })
}

// Kill ends it with SIGKILL.
func (p *Pod) Kill() {
	p.process.kill()
	p.process = nil
}

// Stop ends it with SIGTERM. It is an error if it had crashed.
func (p *Pod) Stop() error {
	err := p.process.stop()
	if p.process = nil; err != nil {
		return fmt.Errorf("stop %s: %w", p.Name, err)
	}
	return nil
}

func (p *Pod) nodesUp(ctx context.Context) (up int, _ error) {
	list, err := p.ListNodes(ctx)
	if err != nil {
		return 0, err
	}
	for _, node := range list.Nodes {
		if node.State == api.NodeUp {
			up++
		}
	}
	return up, nil
}
