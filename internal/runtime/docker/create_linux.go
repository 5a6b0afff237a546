package docker

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/guest/wire"
	"github.com/sandlot-rl/sandlot/internal/security/egress"
)

const nodeLabel, boxLabel = "sandlot.node", "sandlot.box"

const guestName = "sandlot-guest"

// maskedPaths are Docker's own, and what else a native sandbox cannot read.
var maskedPaths = []string{
	"/proc/acpi", "/proc/asound", "/proc/bus", "/proc/fs", "/proc/interrupts", "/proc/irq", "/proc/kcore", "/proc/key-users", "/proc/keys",
	"/proc/kpagecgroup", "/proc/kpagecount", "/proc/kpageflags", "/proc/latency_stats", "/proc/sched_debug", "/proc/scsi",
	"/proc/timer_list", "/proc/timer_stats", "/sys/devices/virtual/powercap", "/sys/firmware",
}

// Spec describes a sandbox. Its image has been prepared.
type Spec struct {
	Image                                       Image
	CPUs                                        float64
	MemoryBytes, DiskBytes, ShmBytes, Processes int64
	CPUSet                                      string
	BestEffort                                  bool
}

// Create returns a box whose guest awaits its start request. A failure leaves nothing behind.
//
// The guest starts from a directory of the node's, and makes its socket and a copy of the shell there. The node
// then moves those out and removes the directory, so that neither has a writable name in the sandbox.
func (r *Runtime) Create(ctx context.Context, spec Spec) (*Box, error) {
	b := r.newBox(strings.ToLower(rand.Text()[:16]))
	boot := b.dir() + "/boot"
	shell := boot + "/" + wire.DockerShellDir
	// Not cut short, or the engine might make the container after it has been removed.
	steady, cancel := context.WithTimeout(context.WithoutCancel(ctx), callLimit)
	defer cancel()
	err := errors.Join(os.MkdirAll(shell, 0o755), os.Chmod(boot, 0o755), os.Chmod(shell, 0o755), os.Link(r.guestPath(), boot+"/"+guestName))
	if err == nil {
		err = r.engine.call(steady, http.MethodPost, "/containers/create", url.Values{"name": {b.container()}}, b.describe(spec, boot), nil)
	}
	if refused, ok := errors.AsType[*refusal](err); ok && strings.Contains(strings.ToLower(refused.Message), "storage") {
		err = api.Errorf(api.CodeHostUnsupported, "the engine cannot limit a container's disk: put its data on XFS with pquota, or go without by --waive %s: %w", WaiveDiskQuota, err)
	}
	if err == nil {
		err = b.act(steady, "start")
	}
	if err == nil {
		err = b.awaitSocket(ctx, boot+"/"+wire.DockerSocket)
	}
	if err == nil {
		err = errors.Join(os.Rename(shell, b.dir()+"/"+wire.DockerShellDir), os.RemoveAll(boot))
	}
	if err == nil {
		err = b.connect(ctx)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("start a container: %w", err), b.Destroy())
	}
	return b, nil
}

type object = map[string]any

func (b *Box) describe(spec Spec, boot string) object {
	bind := func(source, target string, readOnly bool) object {
		return object{"Type": "bind", "Source": source, "Target": target, "ReadOnly": readOnly, "BindOptions": object{"NonRecursive": true}}
	}
	mounts := []object{bind(boot, wire.DockerBootDir, false), bind(boot+"/"+wire.DockerShellDir, "/dev/"+wire.DockerShellDir, true)}
	for _, dir := range spec.Image.Shown {
		mounts = append(mounts, bind(dir, dir, true))
	}
	for _, dir := range spec.Image.Hidden {
		if info, err := os.Stat(dir); err == nil && !info.IsDir() {
			mounts = append(mounts, bind(os.DevNull, dir, true))
		} else {
			mounts = append(mounts, object{"Type": "tmpfs", "Target": dir, "ReadOnly": true})
		}
	}
	host := object{
		"Mounts": mounts, "NetworkMode": "none", "IpcMode": "private", "Init": false, "LogConfig": object{"Type": "none"}, "MaskedPaths": maskedPaths,
		"Dns": []string{egress.NameServer}, "DnsSearch": []string{"."}, "ExtraHosts": []string{"sandlot:127.0.1.1"},
		"CapDrop": []string{"NET_RAW"}, "CapAdd": []string{"WAKE_ALARM"}, // see wire.GuestMark
		"PidsLimit": spec.Processes + wire.GuestThreads, "ShmSize": spec.ShmBytes, "CpusetCpus": spec.CPUSet, "OomScoreAdj": 500,
	}
	cfg := b.rt.cfg
	if !cfg.NoMemoryLimit {
		host["Memory"], host["MemorySwap"] = spec.MemoryBytes, spec.MemoryBytes
	}
	if !cfg.NoCPULimit {
		host["NanoCpus"] = int64(spec.CPUs * 1e9)
	}
	if !cfg.NoDiskQuota {
		host["StorageOpt"] = object{"size": strconv.FormatInt(spec.DiskBytes, 10)}
	}
	if spec.BestEffort {
		host["CpuShares"] = 2
	}
	return object{
		"Image": spec.Image.reference(), "Hostname": "sandlot", "User": "0:0", "WorkingDir": "/", "Env": wire.GuestEnv,
		"Entrypoint": []string{wire.DockerBootDir + "/" + guestName}, "Cmd": []string{wire.Docker, strconv.FormatInt(spec.Processes, 10)},
		"Healthcheck": object{"Test": []string{"NONE"}}, "Labels": object{nodeLabel: cfg.Name, boxLabel: b.name}, "HostConfig": host,
	}
}

// awaitSocket moves the guest's socket out of the sandbox's sight.
func (b *Box) awaitSocket(ctx context.Context, path string) error {
	for pause := time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		if err := os.Rename(path, b.dir()+"/"+wire.DockerSocket); !errors.Is(err, os.ErrNotExist) {
			return err
		}
		if state, err := b.inspect(ctx); err != nil {
			return err
		} else if !state.Running {
			return fmt.Errorf("the guest ended with status %d", state.ExitCode)
		}
		time.Sleep(pause)
	}
}
