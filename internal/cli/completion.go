package cli

import (
	"context"
	"os"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/client"
)

// completionLimit is how long a silent server may hold up a shell.
const completionLimit = 2 * time.Second

// lister returns the names of a server's things of one kind.
type lister func(context.Context, *client.Client) ([]string, error)

// listers are by the word that stands for an argument in a command's usage, alone or after the command's path.
// A nil one says that the word means something else there.
var listers = map[string]lister{
	"ID": sandboxIDs, "SNAPSHOT": snapshotNames, "TASK": taskIDs, "NODE": nodeIDs, "key revoke ID": nil,
	"image rm NAME": imageNames, "image push NAME": imageNames, "image scan NAME": imageNames, "image pin NAME": imageNames, "image unpin NAME": imageNames,
	"job renew NAME": jobNames, "job rm NAME": jobNames, "job pending NAME": jobNames, "job prefetch NAME": jobNames,
}

// flagListers are by a flag's name.
var flagListers = map[string]lister{"image": imageNames, "snapshot": snapshotNames, "job": jobNames, "sandbox": sandboxIDs, "node": nodeIDs}

// addCompletion comes after all other commands.
func (a *app) addCompletion(root *cobra.Command) {
	root.InitDefaultCompletionCmd()
	if completion, _, err := root.Find([]string{"completion"}); err == nil {
		group(completion).Example = "  source <(sandlot completion bash)"
		for _, shell := range completion.Commands() {
			shell.Example = "  source <(sandlot completion " + shell.Name() + ")"
			if pipeTo, pipes := map[string]string{"fish": "source", "powershell": "Out-String | Invoke-Expression"}[shell.Name()]; pipes {
				shell.Example = "  sandlot completion " + shell.Name() + " | " + pipeTo
			}
		}
	}
	root.InitDefaultHelpCmd()
	if help, _, err := root.Find([]string{"help"}); err == nil {
		help.Example = "  sandlot help image import"
		help.Args = func(_ *cobra.Command, topic []string) error {
			if _, _, err := root.Find(topic); err != nil {
				return api.Errorf(api.CodeInvalidRequest, "%w", err)
			}
			return nil
		}
	}
}

// completeNames has arguments and flags complete to what the server has. It is too slow for every start.
func (a *app) completeNames(cmd *cobra.Command) {
	for _, sub := range cmd.Commands() {
		a.completeNames(sub)
	}
	if cmd.ValidArgsFunction == nil && !cmd.HasSubCommands() {
		cmd.ValidArgsFunction = func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
			return a.complete(cmd.Context(), argumentLister(cmd, len(args)), typed)
		}
	}
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		if placeholder, _ := pflag.UnquoteUsage(flag); flagListers[flag.Name] != nil && placeholder != "FILE" {
			// It fails only for a flag that has a function already.
			_ = cmd.RegisterFlagCompletionFunc(flag.Name, func(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
				return a.complete(cmd.Context(), flagListers[flag.Name], typed)
			})
		}
	})
}

// argumentLister reads a usage such as "rm ID... | rm --job NAME".
func argumentLister(cmd *cobra.Command, index int) lister {
	usage, _, _ := strings.Cut(cmd.Use, " | ")
	words := slices.DeleteFunc(strings.Fields(usage)[1:], func(word string) bool { return word == "[flags]" })
	if last := len(words) - 1; index > last && last >= 0 && strings.Contains(words[last], "...") {
		index = last
	} else if index > last {
		return nil
	}
	word := strings.Trim(words[index], "[].")
	if list, special := listers[strings.TrimPrefix(cmd.CommandPath(), "sandlot ")+" "+word]; special {
		return list
	}
	return listers[word]
}

// complete starts no node, and says nothing of a failure. With no lister the shell offers files.
func (a *app) complete(ctx context.Context, list lister, typed string) ([]string, cobra.ShellCompDirective) {
	if list == nil {
		return nil, cobra.ShellCompDirectiveDefault
	}
	ctx, cancel := context.WithTimeout(ctx, completionLimit)
	defer cancel()
	connect := a.attachLocally
	if os.Getenv("SANDLOT_URL") != "" {
		connect = func(context.Context) (*client.Client, error) { return client.FromEnv(client.WithRetryFor(0)) }
	}
	var names []string
	if c, err := connect(ctx); err == nil {
		names, _ = list(ctx, c)
	}
	return slices.DeleteFunc(names, func(name string) bool {
		return name == "" || !strings.HasPrefix(name, typed) || strings.ContainsFunc(name, isShellSyntax)
	}), cobra.ShellCompDirectiveNoFileComp
}

// isShellSyntax keeps a server's names from bash's compgen, which expands them.
func isShellSyntax(r rune) bool {
	return r > unicode.MaxASCII || !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("-_.:/@+", r)
}

func namesOf[T any](items []T, name func(T) string) (names []string) {
	for _, item := range items {
		names = append(names, name(item))
	}
	return names
}

func sandboxIDs(ctx context.Context, c *client.Client) ([]string, error) {
	list, err := c.List(ctx, api.ListRequest{Limit: api.MaxPageSize})
	if err != nil {
		return nil, err
	}
	return namesOf(list.Sandboxes, func(s api.Sandbox) string { return s.ID }), nil
}

func snapshotNames(ctx context.Context, c *client.Client) ([]string, error) {
	list, err := c.ListSnapshots(ctx, api.SnapshotListRequest{Limit: api.MaxPageSize})
	if err != nil {
		return nil, err
	}
	return slices.Concat(namesOf(list.Snapshots, func(s api.Snapshot) string { return s.Name }), namesOf(list.Snapshots, func(s api.Snapshot) string { return s.ID })), nil
}

func imageNames(ctx context.Context, c *client.Client) ([]string, error) {
	list, err := c.ListImages(ctx)
	if err != nil {
		return nil, err
	}
	return namesOf(list.Images, func(i api.Image) string { return i.Name }), nil
}

func jobNames(ctx context.Context, c *client.Client) ([]string, error) {
	list, err := c.ListJobs(ctx)
	if err != nil {
		return nil, err
	}
	return namesOf(list.Jobs, func(j api.Job) string { return j.Name }), nil
}

func taskIDs(ctx context.Context, c *client.Client) ([]string, error) {
	list, err := c.ListTasks(ctx)
	if err != nil {
		return nil, err
	}
	return namesOf(list.Tasks, func(t api.Task) string { return t.ID }), nil
}

func nodeIDs(ctx context.Context, c *client.Client) ([]string, error) {
	list, err := c.ListNodes(ctx)
	if err != nil {
		return nil, err
	}
	return namesOf(list.Nodes, func(n api.Node) string { return n.ID }), nil
}
