package node

import (
	"os"
	"path/filepath"
	"slices"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/image/hostimage"
	"github.com/sandlot-rl/sandlot/internal/runtime/native"
	"github.com/sandlot-rl/sandlot/internal/userns"
)

func runtimeDir(dataDir string) string { return filepath.Join(dataDir, "runtime") }

// Guests lists the first processes of a data directory's native sandboxes. It needs no node.
func Guests(dataDir string) ([]int, error) { return native.Guests(runtimeDir(dataDir)) }

// checkRootless refuses the settings that need the host's root.
func (cfg *Config) checkRootless() error {
	switch {
	case !userns.Unprivileged():
		return nil
	case slices.Contains(cfg.Runtimes, api.RuntimeGVisor):
		return native.NeedsRoot("gvisor runtime")
	case slices.Contains(cfg.Runtimes, api.RuntimeDocker):
		return native.NeedsRoot("docker runtime beside native")
	case cfg.KeyFile != "":
		return native.NeedsRoot("encryption")
	case cfg.CopyUsr:
		return native.NeedsRoot("--copy-usr")
	case os.Geteuid() != 0:
		return api.Errorf(api.CodeHostUnsupported, "an ordinary user's node must be started by the sandlot program, which gives it a user namespace")
	}
	return nil
}

func (n *Node) mountUsr() (err error) {
	if !userns.Rootless() {
		return nil
	}
	n.usr.Layer = hostimage.UsrLayer(n.cfg.DataDir)
	if n.usr.Covered, err = hostimage.MountUsr(n.cfg.DataDir); err != nil {
		return err
	}
	if err := hostimage.CheckUsrOverlay(n.cfg.DataDir); err != nil {
		n.usr.Shared = true
		n.log.Warn("sandboxes of the host image can reach the sockets and FIFOs under /usr, which may have mounts beneath it", "error", err)
	}
	return nil
}

// checkCanGuard refuses to grade without a guard on the verdict, unless that is waived.
func (n *Node) checkCanGuard() error {
	if !userns.Rootless() || slices.Contains(n.cfg.Waivers, native.WaiveVerdictGuard) {
		return nil
	}
	return api.Errorf(api.CodeHostUnsupported, "without root, %s: run the node as root, or accept that by adding %s to its waivers",
		native.WaiverCosts[native.WaiveVerdictGuard], native.WaiveVerdictGuard)
}
