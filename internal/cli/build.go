package cli

import (
	"context"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/client"
)

func (a *app) imageBuildCommand() *cobra.Command {
	var req api.BuildRequest
	var file string
	var names []string // Docker takes several, so a second must not replace the first in silence
	var quiet bool
	cmd := &cobra.Command{
		Use:   "build -t NAME DIR",
		Short: "Build a Dockerfile, with no Docker",
		Long: `Build a Dockerfile, with no Docker. DIR is its context, or - for a tar of that on stdin.
Steps have no network unless you give --allow. Progress goes to stderr.`,
		Example: `  sandlot image build -t task:1 .
  sandlot image build -t task:1 --allow '*' --build-arg VERSION=3.12 .`,
		Args: takes(1, 1),
	}
	cmd.PreRunE = func(cmd *cobra.Command, args []string) error {
		if len(names) != 1 || names[0] == "" {
			return usageError(cmd, "give the image one name with -t")
		} else if file == standardStream && args[0] == standardStream {
			return usageError(cmd, "stdin cannot be both the Dockerfile and the context")
		}
		req.Name = names[0]
		return locateDockerfile(&req, file, args[0])
	}
	cmd.RunE = a.withClient(func(ctx context.Context, c *client.Client, args []string) (err error) {
		screen := &buildScreen{out: os.Stderr, json: a.json, partial: map[int]string{}, pulls: map[int]api.PullProgress{}}
		screen.bar = pullBar{label: "base images", hidden: quiet || !isTerminal(os.Stderr)}
		if quiet {
			screen.out = io.Discard
		}
		var image *api.Image
		if args[0] == standardStream {
			image, err = c.BuildImage(ctx, req, os.Stdin, screen.show)
		} else {
			image, err = c.BuildDir(ctx, req, args[0], screen.show)
		}
		if screen.flushAll(); err != nil {
			return err
		}
		return a.report(image, imageRows(*image)...)
	})
	flags := cmd.Flags()
	flags.StringArrayVarP(&names, "tag", "t", nil, "store the image as `NAME`")
	flags.StringVarP(&file, "file", "f", "", "the Dockerfile's `PATH`, or - for stdin (default DIR/Dockerfile)")
	flags.StringVar(&req.Target, "target", "", "build the `STAGE` of this name (default the last)")
	flags.Var(pairs{into: &req.Args, inherits: true}, "build-arg", "set an ARG; a bare KEY passes your variable on (repeatable)")
	flags.StringSliceVar(&req.Allow, "allow", nil, "let RUN and ADD reach `HOST`: a name, *.suffix, CIDR or *, with any :port (repeatable)")
	flags.BoolVar(&req.NoCache, "no-cache", false, "run each step afresh")
	flags.Var((*seconds)(&req.TimeoutSeconds), "timeout", "fail a build that takes longer (default 1h)")
	flags.StringVar(&req.Runtime, "runtime", "", "isolate each RUN with the runtime `NAME`: native or gvisor (default the node's first)")
	flags.Float64Var(&req.CPUs, "cpus", 0, fmt.Sprintf("CPU limit of each RUN in cores (default %d)", api.DefaultBuildCPUs))
	flags.Int64Var(&req.MemoryMB, "memory-mb", 0, fmt.Sprintf("memory limit of each RUN in MiB (default %d)", api.DefaultBuildMemoryMB))
	flags.Int64Var(&req.DiskMB, "disk-mb", 0, fmt.Sprintf("most that one step may write in MiB (default %d)", api.DefaultDiskMB))
	flags.BoolVarP(&quiet, "quiet", "q", false, "show no progress")
	return cmd
}

// locateDockerfile takes file from the working directory, as Docker does. One outside the context is sent as text.
func locateDockerfile(req *api.BuildRequest, file, dir string) (err error) {
	if file == "" || dir == standardStream {
		req.Dockerfile = file
		return nil
	}
	source := os.Stdin
	if file != standardStream {
		if source, err = os.Open(file); err != nil {
			return api.Errorf(api.CodeInvalidRequest, "%w", err)
		}
		defer source.Close()
		if inside, err := filepath.Rel(realPath(dir), filepath.Join(realPath(filepath.Dir(file)), filepath.Base(file))); err == nil && filepath.IsLocal(inside) {
			req.Dockerfile = inside
			return nil
		}
	}
	text, err := io.ReadAll(io.LimitReader(source, api.MaxDockerfileBytes))
	if err != nil {
		return api.Errorf(api.CodeInvalidRequest, "%w", err)
	}
	if req.DockerfileText = string(text); len(text) == 0 {
		return api.Errorf(api.CodeInvalidDockerfile, "the Dockerfile is empty")
	}
	return nil
}

// realPath does its best: whatever is wrong with the path shows when it is read.
func realPath(path string) string {
	path, _ = filepath.Abs(path)
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	return path
}

// buildScreen prints whole lines, each with its step, as stages run side by side.
type buildScreen struct {
	out     io.Writer
	json    bool
	steps   int
	partial map[int]string           // by step
	pulls   map[int]api.PullProgress // by step
	bar     pullBar
}

func (s *buildScreen) show(event api.BuildEvent) {
	if s.json {
		_ = writeJSON(s.out, event) // a failure to show it is no failure of the build
		return
	}
	switch s.steps = event.Steps; event.Type {
	case api.BuildStarted:
		s.print(event.Step, event.Instruction)
	case api.BuildOutput:
		const longestLine = 16 << 10
		lines := strings.Split(s.partial[event.Step]+event.Data, "\n")
		for _, line := range lines[:len(lines)-1] {
			s.printOutput(event.Step, line)
		}
		if s.partial[event.Step] = lines[len(lines)-1]; len(s.partial[event.Step]) > longestLine {
			s.flush(event.Step)
		}
	case api.BuildProgress:
		s.pulls[event.Step] = api.PullProgress{DoneBytes: event.DoneBytes, TotalBytes: event.TotalBytes}
		var all api.PullProgress
		for _, pull := range s.pulls {
			all.DoneBytes, all.TotalBytes = all.DoneBytes+pull.DoneBytes, all.TotalBytes+pull.TotalBytes
		}
		s.bar.show(all)
	case api.BuildDone:
		if s.flush(event.Step); event.Cached {
			s.print(event.Step, "cached")
		} else {
			s.print(event.Step, fmt.Sprintf("done in %.2fs", event.DurationMS/1000))
		}
	}
}

func (s *buildScreen) print(step int, text string) {
	s.bar.clear()
	fmt.Fprintf(s.out, "[%*d/%d] %s\n", len(strconv.Itoa(s.steps)), step, s.steps, printable(strings.ReplaceAll(text, "\t", "    ")))
}

// printOutput keeps the last drawing of a line that redraws itself.
func (s *buildScreen) printOutput(step int, line string) {
	line = strings.TrimRight(line, "\r")
	s.print(step, "| "+line[strings.LastIndexByte(line, '\r')+1:])
}

func (s *buildScreen) flush(step int) {
	if line := s.partial[step]; line != "" {
		s.printOutput(step, line)
	}
	delete(s.partial, step)
}

func (s *buildScreen) flushAll() {
	s.bar.clear()
	for _, step := range slices.Sorted(maps.Keys(s.partial)) {
		s.flush(step)
	}
}

func (a *app) imagePruneCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "prune",
		Short:   "Empty the build cache",
		Example: "  sandlot image prune",
		Args:    takes(0, 0),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, _ []string) error {
			pruned, err := c.PruneBuildCache(ctx)
			if err != nil {
				return err
			}
			return a.report(pruned, []string{"STEPS"}, []string{strconv.Itoa(pruned.Steps)})
		}),
	}
}
