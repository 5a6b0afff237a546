package cli

import (
	"os"
	"regexp"
	"strings"
	"testing"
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
