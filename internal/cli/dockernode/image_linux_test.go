package dockernode

import (
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/sandlot-rl/sandlot/internal/testenv"
)

func TestFindPrograms(t *testing.T) {
	const platform = "linux/" + runtime.GOARCH
	for _, below := range []string{".", "linux", "linux_" + runtime.GOARCH} {
		home := t.TempDir()
		want := filepath.Join(home, below)
		if err := os.MkdirAll(want, 0o755); err != nil {
			t.Fatal(err)
		}
		for _, program := range programNames {
			if _, err := findProgramsNear(home, platform); err == nil || !strings.Contains(err.Error(), "GOARCH="+runtime.GOARCH+" go build") {
				t.Errorf("without %s: %v", program, err)
			}
			if err := os.Symlink(testenv.Binary(t, program), filepath.Join(want, program)); err != nil {
				t.Fatal(err)
			}
		}
		if got, err := findProgramsNear(home, platform); got != want {
			t.Errorf("got %q, want %q; %v", got, want, err)
		}
		for other, remedy := range map[string]string{"linux/riscv64": "GOARCH=riscv64", "windows/amd64": "Linux containers"} {
			if _, err := findProgramsNear(home, other); err == nil || !strings.Contains(err.Error(), remedy) {
				t.Errorf("for %s: %v", other, err)
			}
		}
	}
}
