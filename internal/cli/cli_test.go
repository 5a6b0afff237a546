package cli

import (
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

func TestParseLocation(t *testing.T) {
	for arg, want := range map[string]location{
		"abc:/tmp/a:b": {"abc", "/tmp/a:b"},
		"abc:":         {"abc", "."},
		"./abc:x":      {"", "./abc:x"},
		"/tmp/a:b":     {"", "/tmp/a:b"},
		":x":           {"", ":x"},
		"-":            {"", "-"},
	} {
		if got := parseLocation(arg); got != want {
			t.Errorf("%q: got %q, want %q", arg, got, want)
		}
	}
}

func TestNoFlagShowsAParsersOwnError(t *testing.T) {
	refusal := func(cmd *cobra.Command, arg string) string {
		if err := cmd.ParseFlags([]string{arg}); err != nil {
			return cmd.FlagErrorFunc()(cmd, err).Error()
		}
		return ""
	}
	var visit func(*cobra.Command)
	visit = func(cmd *cobra.Command) {
		cmd.Flags().VisitAll(func(flag *pflag.Flag) {
			if flag.Value.Type() == "duration" && (refusal(cmd, "--"+flag.Name+"=90") != "" || flag.Value.String() != "90" && flag.Value.String() != "1m30s") {
				t.Errorf("%s --%s does not take 90 as seconds", cmd.CommandPath(), flag.Name)
			}
			for _, value := range []string{"x", "-1", "1e999", "99999999999999999999"} {
				if got := refusal(cmd, "--"+flag.Name+"="+value); strings.Contains(got, "strconv") {
					t.Error(got)
				}
			}
		})
		for _, child := range cmd.Commands() {
			visit(child)
		}
	}
	root := (&app{passesStatus: map[*cobra.Command]bool{}}).rootCommand()
	visit(root)
	logs, _, _ := root.Find([]string{"logs"})
	if got := refusal(logs, "--last=-1"); !strings.Contains(got, `--last must be a whole number from 0 up, not "-1"; see sandlot logs --help`) {
		t.Error(got)
	}
}
