package tempcluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/sandlot-rl/sandlot/deploy"
)

// PoolSize is how many blanks each node keeps.
const PoolSize = 2

// podSpec is as much of a pod's as a process can follow.
type podSpec struct {
	ServiceAccountName string
	Containers         []struct {
		Args []string
		Env  []variable
	}
}

type variable struct {
	Name, Value string
	ValueFrom   struct {
		FieldRef     struct{ FieldPath string }
		SecretKeyRef struct{ Name, Key string }
	}
}

// Helm runs a command of that program, such as upgrade, on the chart and its release.
func (c *Cluster) Helm(ctx context.Context, verb string, flags ...string) error {
	cmd := exec.CommandContext(ctx, c.cfg.tool("helm"), append([]string{verb, "sandlot", c.cfg.path("chart"), "--values", c.cfg.path("values.json")}, flags...)...)
	cmd.Env = []string{"HOME=" + c.cfg.Dir, "KUBECONFIG=" + c.cfg.path("admin.kubeconfig")}
	return run(cmd)
}

// install installs the chart, and makes pods of the workloads that the API server then has.
func (c *Cluster) install(ctx context.Context) error {
	values, err := json.Marshal(object{
		"image": "sandlot", "tierRepository": RegistryHost + "/tier",
		"pools": object{"default": object{"maxWarm": PoolSize}},
		// A busy machine takes no node out.
		"gateway": object{"args": []string{"--down-after=30s", "--lost-after=1m"}},
		"node": object{
			"cgroup": "", // they keep to this process's
			"args": []string{
				fmt.Sprint("--pool=", PoolSize), "--runtimes=native", "--default-registry=" + RegistryHost, "--volume-root=" + c.VolumeRoot(),
				"--copy-usr=false", // it is a whole machine's
			},
		},
	})
	if err := errors.Join(err, os.WriteFile(c.cfg.path("values.json"), values, 0o600), os.CopyFS(c.cfg.Dir, deploy.Chart),
		c.Kubernetes.writeConfig(c.cfg.path("admin.kubeconfig"), c.Kubernetes.adminToken)); err != nil {
		return err
	}
	if err := c.Helm(ctx, "install", "--create-namespace"); err != nil {
		return err
	}
	if c.Key, err = c.Secret(ctx, "sandlot-api-key", "key"); err != nil {
		return err
	}
	if err := c.addPods(ctx, &c.Gateways, "gateway", gatewayCount, "deployments/sandlot-gateway"); err != nil {
		return err
	}
	return c.addPods(ctx, &c.Nodes, "node", nodeCount, "daemonsets/sandlot-node-default")
}

// Secret returns an entry of one.
func (c *Cluster) Secret(ctx context.Context, name, key string) (string, error) {
	var secret struct{ Data map[string][]byte }
	err := c.Kubernetes.Call(ctx, http.MethodGet, Path("v1", "secrets/"+name), nil, &secret)
	return string(secret.Data[key]), err
}

func (c *Cluster) addPods(ctx context.Context, pods *[]*Pod, role string, count int, workload string) error {
	var stored struct {
		Spec struct{ Template struct{ Spec podSpec } }
	}
	if err := c.Kubernetes.Call(ctx, http.MethodGet, Path("apps/v1", workload), nil, &stored); err != nil {
		return err
	}
	for i := range count {
		name := fmt.Sprint(role, "-", i+1)
		network, err := newNetwork(ctx, name, 10+len(c.pods()))
		if err != nil {
			return err
		}
		pod := &Pod{Name: name, DataDir: c.cfg.path(name), cfg: c.cfg, network: network}
		*pods = append(*pods, pod)
		if err := c.prepare(ctx, pod, stored.Spec.Template.Spec, i == 0); err != nil {
			return fmt.Errorf("prepare %s: %w", name, err)
		}
	}
	return nil
}

// prepare does what a kubelet would. So that both ways are in use, a pod may get a kubeconfig in place of its service account's files.
func (c *Cluster) prepare(ctx context.Context, pod *Pod, spec podSpec, byKubeconfig bool) (err error) {
	container := spec.Containers[0]
	pod.env = []string{"HOSTNAME=" + pod.Name, c.runDirVariable()}
	var references []string
	for _, v := range container.Env {
		if from := v.ValueFrom.SecretKeyRef; from.Name != "" {
			if v.Value, err = c.Secret(ctx, from.Name, from.Key); err != nil {
				return err
			}
		} else if field := v.ValueFrom.FieldRef.FieldPath; field != "" {
			v.Value = map[string]string{"status.podIP": pod.network.ip, "spec.nodeName": pod.Name}[field]
		}
		pod.env, references = append(pod.env, v.Name+"="+v.Value), append(references, "$("+v.Name+")", v.Value)
	}
	for _, arg := range container.Args {
		pod.args = append(pod.args, strings.NewReplacer(references...).Replace(arg))
	}
	if slices.Contains(c.Nodes, pod) {
		pod.args = append(pod.args, "--data="+pod.DataDir)
	}
	if pod.Client, err = pod.Connect(c.Key); err != nil {
		return err
	}
	if pod.Token, err = c.Kubernetes.token(ctx, spec.ServiceAccountName); err != nil {
		return err
	}
	if err := os.Mkdir(pod.accountDir(), 0o700); err != nil {
		return err
	}
	if byKubeconfig {
		pod.args = append(pod.args, "--kubeconfig="+pod.Kubeconfig())
		return c.Kubernetes.writeConfig(pod.Kubeconfig(), pod.Token)
	}
	pod.env = append(pod.env, "KUBERNETES_SERVICE_HOST="+hubIP, "KUBERNETES_SERVICE_PORT="+apiServerPort)
	return errors.Join(os.WriteFile(pod.accountDir()+"/token", []byte(pod.Token), 0o600), os.WriteFile(pod.accountDir()+"/namespace", []byte(Namespace), 0o600),
		os.Symlink(c.Kubernetes.authorityFile(), pod.accountDir()+"/ca.crt"))
}
