package docker_test

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/image/imagetest"
	"github.com/sandlot-rl/sandlot/internal/node"
	"github.com/sandlot-rl/sandlot/internal/node/nodetest"
	"github.com/sandlot-rl/sandlot/internal/runtime/docker"
	"github.com/sandlot-rl/sandlot/internal/runtime/runtimetest"
	"github.com/sandlot-rl/sandlot/internal/service"
	"github.com/sandlot-rl/sandlot/internal/service/servicetest"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

func opener(t *testing.T) func(*testing.T) service.Service {
	engine := nodetest.WithDocker(t)
	return func(t *testing.T) service.Service { return nodetest.Open(t, engine) }
}

var gaps = testenv.Gaps{
	"it has no snapshots":                                  {"Snapshots", "Tasks", "APausedSandboxDoesNothing", "AJobThatNobodyReopensEnds", "ManyLayersStackAndChainsAreFlattened", "ASnapshotBecomesALayer"},
	"it has no volumes":                                    {"Volumes", "DataSetsAreReadOnly"},
	"the disk is the engine's":                             {"FullDisk", "UsageCountsTheDisk", "DfShowsTheLimits", "OnlyTheSandboxOverQuotaIsFull"},
	"the host image's /usr is read-only":                   {"PlainShWorksToo", "WritesToTheHostsProgramsStayToo"},
	"its users are the host's":                             {"EachHasItsOwnUsersAndCgroups", "HostIDsAreDisjoint", "PerUserQuotasAreNotShared", "DevicesCannotBeMade"},
	"the guest shares the workload's limits":               {"TheGuestKeepsItsMemoryScore", "TheGuestCannotBeStarved", "ProcessesAreCountedExactly", "TheGuestOutlivesFullMemory"},
	"the engine's overlay copies a directory to rename it": {"AnImagesDirectoryCanBeRenamed"},
	"the engine's filter refuses it":                       {"AddressesCanBeFixed"},
	"/sys lists the host's CPUs":                           {"PythonSeesItsCPUs"},
}

func TestDockerService(t *testing.T) { servicetest.RunExcept(t, opener(t), gaps) }

func TestDockerRuntime(t *testing.T) { runtimetest.Run(t, opener(t), gaps) }

func TestANodeWithoutRootRunsTheEnginesImages(t *testing.T) {
	const nobody = 65534
	var cfg node.Config
	nodetest.WithDocker(t)(&cfg)
	home, socket := t.TempDir(), strings.TrimPrefix(cfg.DockerHost, "unix://")
	run := func(user uint32, stdin []byte, argv ...string) string {
		t.Helper()
		cmd := exec.Command(argv[0], argv[1:]...)
		cmd.Env = []string{"DOCKER_HOST=" + cfg.DockerHost, "HOME=" + home, "SANDLOT_DATA=" + home + "/data", "SANDLOT_RUNTIMES=docker", "SANDLOT_WAIVE=" + docker.WaiveDiskQuota}
		cmd.Stdin, cmd.Dir, cmd.SysProcAttr = bytes.NewReader(stdin), home, &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: user, Gid: user}}
		out, err := cmd.CombinedOutput()
		if err != nil {
			t.Fatalf("%q: %v\n%s", argv, err, out)
		}
		return string(out)
	}
	busybox, err := os.ReadFile(testenv.Program(t, "busybox"))
	if err := errors.Join(err, os.Chmod(filepath.Dir(home), 0o755), os.Chmod(filepath.Dir(socket), 0o755), os.Chown(socket, nobody, nobody), os.Chown(home, nobody, nobody)); err != nil {
		t.Fatal(err)
	}
	run(0, nil, "/bin/cp", testenv.Binary(t, "sandlot"), testenv.Binary(t, "sandlot-guest"), home)
	run(0, imagetest.Tar(t, imagetest.Dir("bin"), imagetest.File("bin/sh", string(busybox)).WithMode(0o755)), testenv.Program(t, "docker"), "import", "-", "tiny")
	for _, image := range []string{"tiny", api.HostImage} {
		if got := run(nobody, nil, home+"/sandlot", "run", "--image", image, "--", "sh", "-c", "echo made > /note; cat /note; id -u"); got != "made\n0\n" {
			t.Errorf("%s: got %q", image, got)
		}
	}
	if left := run(0, nil, testenv.Program(t, "docker"), "ps", "-aq"); left != "" {
		t.Errorf("containers are left: %s", left)
	}
}
