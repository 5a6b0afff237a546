package gvisor_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/node"
	"github.com/sandlot-rl/sandlot/internal/node/nodetest"
	"github.com/sandlot-rl/sandlot/internal/runtime/runtimetest"
	"github.com/sandlot-rl/sandlot/internal/service"
	"github.com/sandlot-rl/sandlot/internal/service/servicetest"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

func open(t *testing.T) service.Service { return nodetest.Open(t, nodetest.WithGVisor(t)) }

var gaps = testenv.Gaps{
	"it is about the host's kernel, which the workload never calls": {
		"EachHasItsOwnNamespaces", "EachHasItsOwnUsersAndCgroups", "HostIDsAreDisjoint", "PrivilegedCallsAreRefused", "DevicesCannotBeMade",
		"KernelFilesAreMaskedOrReadOnly", "LeavingAChrootLeadsNowhere", "DestroyEndsEveryProcess",
	},
	"it always has a network device":             {"NoRouteLeadsOut"},
	"the guest shares the workload's limits":     {"TheGuestKeepsItsMemoryScore", "TheGuestCannotBeStarved", "TheGuestsFilesAreHidden", "ProcessesAreCountedExactly"},
	"it shows no cgroups":                        {"CgroupFilesShowTheLimits", "TheLimitIsWhereProcSelfCgroupPoints"},
	"running out of memory ends the sandbox":     {"AMemoryKillDiffersFromAnExitAndASignal", "ManyHogsKillOnlyThemselves", "TheGuestOutlivesFullMemory"},
	"it lets signals reach process 1":            {"SignalsMissTheGuest"},
	"it has no personalities":                    {"AddressesCanBeFixed"},
	"it has no /dev/tty":                         {"DevTTYIsTheTerminal"},
	"it ignores setuid and extended attributes":  {"FileAttributes", "AttributesSurviveAndTakeEffect", "SudoAndSuWork", "AptInstallsAndRemoves", "ToolsSetOwnersAndAttributes"},
	"it would take minutes, for the same layers": {"ManyLayersStackAndChainsAreFlattened"},
}

func TestGVisorService(t *testing.T) { servicetest.RunExcept(t, open, gaps) }

func TestGVisorRuntime(t *testing.T) { runtimetest.Run(t, open, gaps) }

func TestGVisorVolumes(t *testing.T) {
	runtimetest.RunVolumes(t, func(t *testing.T, roots ...string) service.Service {
		return nodetest.Open(t, nodetest.WithGVisor(t), func(cfg *node.Config) { cfg.VolumeRoots, cfg.CLIPath = roots, testenv.Binary(t, "sandlot") })
	}, gaps)
}

func TestTheWorkloadSeesAnotherKernelAndNoneOfTheHost(t *testing.T) {
	n, secret := open(t), filepath.Join(t.TempDir(), "secret")
	if err := os.WriteFile(secret, nil, 0o644); err != nil {
		t.Fatal(err)
	}
	sandbox, err := n.Create(t.Context(), api.CreateRequest{Env: map[string]string{"SECRET": secret}})
	if err != nil {
		t.Fatal(err)
	}
	result, err := n.Exec(t.Context(), sandbox.ID, api.ExecRequest{Command: `dmesg | grep -o 'Starting gVisor'; ps -e -o comm= | head -n 1
mknod /dev/disk b 254 0 && head -c 1 /dev/disk
python3 -c '
import os
os.chroot("/tmp")
for _ in range(20): os.chdir("..")
os.chroot(".")
print(os.path.exists(os.environ["SECRET"]))'`})
	if want := "Starting gVisor\nsandlot-guest\nFalse\n"; err != nil || result.Stdout != want {
		t.Errorf("got %+v and %v, want %q", result, err, want)
	}
}
