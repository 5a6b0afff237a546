package version

import (
	"os"
	"runtime/debug"
	"strings"
	"testing"
)

func TestDescribe(t *testing.T) {
	commit := debug.BuildSetting{Key: "vcs.revision", Value: "5e52c09a1b2c3d4e5f60718293a4b5c6d7e8f901"}
	for want, settings := range map[string][]debug.BuildSetting{
		Release:                         {{Key: "GOOS", Value: "linux"}},
		Release + "+5e52c09a1b2c":       {commit, {Key: "vcs.modified", Value: "false"}},
		Release + "+5e52c09a1b2c.dirty": {commit, {Key: "vcs.modified", Value: "true"}},
	} {
		if got := describe(settings); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestThePackagesHaveThisRelease(t *testing.T) {
	for path, line := range map[string]string{"python/pyproject.toml": `version = "` + Release + `"`, "deploy/chart/Chart.yaml": "version: " + Release} {
		if text, err := os.ReadFile("../../" + path); err != nil || !strings.Contains(string(text), "\n"+line+"\n") {
			t.Errorf("%s lacks the line %s; %v", path, line, err)
		}
	}
}
