package cli

import (
	"errors"
	"io/fs"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

func newRoot() *cobra.Command { return (&app{passesStatus: map[*cobra.Command]bool{}}).rootCommand() }

func eachCommand(cmd *cobra.Command, visit func(*cobra.Command)) {
	visit(cmd)
	for _, sub := range cmd.Commands() {
		eachCommand(sub, visit)
	}
}

var (
	singleQuoted = regexp.MustCompile(`'[^']*'`)
	shellSyntax  = regexp.MustCompile(`[\s|&;<>()#]`)
	substitution = regexp.MustCompile(`[$<]\(([^()]*)\)`)
	invocation   = regexp.MustCompile(`(?m)(?:^|[|&;]|sudo(?: -\S+)*|^ *(?:\w+=\S+ )+) *sandlot ([^|&;<>#\n]*)`)
)

// invocations returns the arguments of each sandlot in shell text, with underscores for what is special within quotes.
func invocations(text string) (all [][]string) {
	text = singleQuoted.ReplaceAllStringFunc(strings.ReplaceAll(text, "\\\n", ""), func(quoted string) string {
		return shellSyntax.ReplaceAllString(strings.Trim(quoted, "'"), "_")
	})
	for _, inner := range substitution.FindAllStringSubmatch(text, -1) {
		all = append(all, invocations(inner[1])...)
	}
	for _, found := range invocation.FindAllStringSubmatch(substitution.ReplaceAllString(text, "OUTPUT"), -1) {
		all = append(all, strings.Fields(found[1]))
	}
	return all
}

// accepts returns the command that the arguments are for, and what it has against them before it runs.
func accepts(args []string) (*cobra.Command, error) {
	cmd, rest, err := newRoot().Find(args)
	if err != nil || cmd.DisableFlagParsing {
		return cmd, err
	}
	if err := cmd.ParseFlags(rest); err != nil {
		return cmd, err
	}
	return cmd, cmd.ValidateArgs(cmd.Flags().Args())
}

func TestEveryHelpHasAnExampleThatParses(t *testing.T) {
	eachCommand(newRoot(), func(cmd *cobra.Command) {
		shown := false
		for _, args := range invocations(cmd.Example) {
			used, err := accepts(args)
			// An example may count on its reader's files and terminal.
			if err != nil && !errors.Is(err, fs.ErrNotExist) && !strings.Contains(err.Error(), "not a terminal") {
				t.Errorf("the example of %s, %q: %v", cmd.CommandPath(), args, err)
			}
			shown = shown || strings.HasPrefix(used.CommandPath()+" ", cmd.CommandPath()+" ")
		}
		if !shown {
			t.Errorf("%s has no example of itself, but %q", cmd.CommandPath(), cmd.Example)
		}
	})
	for _, wrong := range []string{"id=$(sandlot create --imag x)", "true && sudo sandlot ttl $id", "echo | sandlot image lss"} {
		if _, err := accepts(invocations(wrong)[0]); err == nil {
			t.Errorf("%q passes", wrong)
		}
	}
}

func TestEveryListerIsForAnArgument(t *testing.T) {
	var known []string
	eachCommand(newRoot(), func(cmd *cobra.Command) {
		for _, word := range strings.Fields(cmd.Use)[1:] {
			word = strings.Trim(word, "[].")
			known = append(known, word, strings.TrimPrefix(cmd.CommandPath(), "sandlot ")+" "+word)
		}
	})
	for key := range listers {
		if !slices.Contains(known, key) {
			t.Errorf("no usage has %s", key)
		}
	}
}
