package installtest

import (
	"cmp"
	"os"
	"os/exec"
	"testing"

	"github.com/sandlot-rl/sandlot/internal/testenv"
	"github.com/sandlot-rl/sandlot/internal/version"
)

func TestInstallFromAClone(t *testing.T) {
	needsCheckout(t)
	t.Parallel()
	testenv.Program(t, "git")
	python := cmp.Or(os.Getenv("SANDLOT_TEST_PYTHON"), "python3")
	if err := exec.Command(python, "-c", "import hatchling, httpx, pip").Run(); err != nil {
		testenv.Missing(t, "needs hatchling, httpx and pip: run make python-tools")
	}
	s := newShell(t).withPrivateNode()
	s = s.with("python="+python, "GIT_CONFIG_GLOBAL="+os.DevNull, "GOBIN="+s.dir+"/bin", "PATH="+s.dir+"/bin:"+os.Getenv("PATH"), "PYTHONPATH="+s.dir+"/site")

	// A repository of the files as they are now, whether or not they are committed.
	commit := s.run(`
		git init -q --bare origin
		git --git-dir origin --work-tree "$checkout" -c core.compression=0 add --all
		git --git-dir origin --work-tree "$checkout" -c user.name=test -c user.email=test@example.com commit -qm all
		git clone -q origin clone
		git -C clone rev-parse --short=12 HEAD`)
	// With -trimpath the build cache serves any directory.
	s.run(`
		(cd clone && CGO_ENABLED=0 go install -trimpath -ldflags=-w ./cmd/...)
		"$python" -m pip install -q --no-index --no-build-isolation --no-deps --no-compile --target site ./clone/python
		rm -rf clone origin`)

	s.want(`sandlot --version`, "sandlot version "+version.Release+"+"+commit)
	s.want(`sandlot run -- echo from Go`, "from Go")
	s.want(`"$python" -c 'import sandlot as s; print(s.Sandbox.create().exec("echo from Python").stdout, s.__file__, s._program.find_program())'`,
		"from Python\n "+s.dir+"/site/sandlot/__init__.py "+s.dir+"/bin/sandlot")
}
