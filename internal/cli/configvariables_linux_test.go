package cli

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/sandlot-rl/sandlot/internal/cli/configfile"
)

// A variable that the table lacked would count for less than the file.
func TestEveryVariableOfANodeOverridesItsSetting(t *testing.T) {
	flags, listed := new(app).serveCommand().Flags(), map[string]bool{}
	manual, err := os.ReadFile("../../docs/configuration.md")
	if err != nil {
		t.Fatal(err)
	}
	for key, variable := range settingVariables {
		listed[variable] = true
		if flags.Lookup(key) == nil || !strings.Contains(string(manual), "`"+variable+"`") {
			t.Errorf("serve lacks --%s, or the manual %s", key, variable)
		}
	}
	for _, file := range []string{"node_linux.go", "serve_linux.go", "serveflags_linux.go", "servedoor_linux.go"} {
		source, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		for _, found := range regexp.MustCompile(`"(SANDLOT_\w+)"`).FindAllSubmatch(source, -1) {
			if !listed[string(found[1])] {
				t.Errorf("settingVariables lacks %s, which %s reads", found[1], file)
			}
		}
	}
}

func TestConfigTellsAMissingFileFromAnEmptyOne(t *testing.T) {
	missing := filepath.Join(t.TempDir(), "config.yaml")
	for path, want := range map[string]string{missing: " does not exist, so there are no settings", os.DevNull: " has no settings"} {
		var got strings.Builder
		if err := (&app{stdout: &got}).reportConfig(&configfile.File{Path: path}); err != nil || got.String() != path+want+"\n" {
			t.Errorf("got %q, %v", &got, err)
		}
	}
}
