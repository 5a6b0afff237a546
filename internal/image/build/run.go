//go:build linux

package build

import (
	"archive/tar"
	"cmp"
	"context"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/buildkit/frontend/dockerfile/parser"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/image"
)

// Command is one RUN.
type Command struct {
	Line int
	Root *image.Lease
	// Config has its variables, user and working directory.
	Config image.Config
	Argv   []string
	Allow  []string
	// Discarded are paths whose changes stay out of the layer.
	Discarded []string
	Output    io.Writer // never waits
}

// scriptDir holds a heredoc that names its own interpreter, while that runs.
const scriptDir = "/.sandlot-heredoc"

// Docker mounts these into a step, so no change to them is kept.
var platformFiles = []string{"/etc/hosts", "/etc/hostname", "/etc/resolv.conf", "/etc/mtab"}

// Docker passes these on with no ARG, and leaves them out of its cache's keys.
var proxyArgs = []string{"HTTP_PROXY", "HTTPS_PROXY", "FTP_PROXY", "NO_PROXY", "ALL_PROXY"}

// unstartable are the ways in which an image can keep its own command from starting.
var unstartable = []api.Code{
	api.CodeCommandNotFound, api.CodeNotExecutable, api.CodeUserNotFound, api.CodePermissionDenied, api.CodePathNotFound, api.CodeInvalidPath,
}

// running is a RUN that has been planned.
type running struct {
	Command
	proxies []string
	script  string
	mounts  []mount
}

// mount is made as a layer that lies over the root for one command.
type mount struct {
	*instructions.Mount
	from *root
}

func (p *planner) addRun(s *step, c *instructions.RunCommand) error {
	r := &running{Command: Command{Line: s.line, Config: image.Config{User: p.config.User, WorkingDir: p.config.WorkingDir}}}
	if instructions.GetNetwork(c) != instructions.NetworkNone {
		r.Allow = slices.Sorted(slices.Values(p.Allow))
	}
	for name, value := range p.vars {
		r.Config.Env = append(r.Config.Env, name+"="+value)
	}
	slices.Sort(r.Config.Env)
	for name, value := range p.Args {
		if _, declared := p.vars[name]; !declared && slices.Contains(proxyArgs, strings.ToUpper(name)) {
			r.proxies = append(r.proxies, name+"="+value)
		}
	}
	if r.Argv, r.script = p.commandLine(c); len(c.CmdLine) == 0 || r.Argv[0] == "" {
		return refused("it has no command")
	}
	for _, m := range instructions.GetMounts(c) {
		if m.Type != instructions.MountTypeBind && m.Type != instructions.MountTypeCache && m.Type != instructions.MountTypeTmpfs {
			return refused("RUN --mount=type=%s is not supported", m.Type)
		}
		if m.Target == "" || p.absolute(m.Target) == "/" {
			return refused("a mount needs a target other than /")
		}
		if m.From != "" && p.sources[m.From] == nil {
			return refused("a mount's from takes no quotes")
		}
		m.Target = p.absolute(m.Target)
		r.mounts = append(r.mounts, mount{m, p.sources[m.From]})
	}
	slices.SortStableFunc(r.mounts, func(a, b mount) int { return strings.Compare(a.Target, b.Target) }) // outer ones first
	s.work = func(ctx context.Context, before *image.Lease) (*image.Lease, bool, error) {
		return p.run(ctx, s, before, r)
	}
	const stringHeaderBytes = 16
	copied := 0 // each step has its own copy
	for _, entry := range slices.Concat(r.Argv, r.Config.Env, r.Allow) {
		copied += len(entry) + stringHeaderBytes
	}
	return cmp.Or(checkArguments("the arguments", r.Argv), checkArguments("the variables", r.Config.Env), p.graph.words.spend(copied))
}

// commandLine returns a script too, if the arguments name one.
func (p *planner) commandLine(c *instructions.RunCommand) (argv []string, script string) {
	if len(c.Files) == 0 || len(c.CmdLine) == 0 {
		return p.argv(c.CmdLine, c.PrependShell), ""
	}
	text := c.CmdLine[0]
	if len(c.Files) > 1 || parser.MustParseHeredoc(text) == nil {
		for _, file := range c.Files { // the shell reads them itself
			text += "\n" + file.Data + file.Name
		}
		return p.argv([]string{text}, true), ""
	}
	if text = c.Files[0].Data; c.Files[0].Chomp {
		text = parser.ChompHeredocContent(text)
	}
	if strings.HasPrefix(text, "#!") {
		return p.argv([]string{scriptDir + "/script"}, true), text
	}
	return p.argv([]string{text}, true), ""
}

func (b *build) run(ctx context.Context, s *step, before *image.Lease, r *running) (*image.Lease, bool, error) {
	cmd, mounted := r.Command, ""
	var targets []string
	fill := func(into *placer) (err error) {
		targets, err = b.placeMounts(into, r)
		return err
	}
	if len(r.mounts) > 0 || r.script != "" {
		var err error
		if mounted, err = b.digestPlaced(ctx, before, fill); err != nil {
			return nil, false, err
		}
	}
	description := []any{"run", cmd.Argv, cmd.Config.Env, cmd.Config.User, cmd.Config.WorkingDir, cmd.Allow, mounted}
	return b.once(ctx, s, before, description, func(output *stepLog) (after *image.Lease, err error) {
		if cmd.Root = before; mounted != "" {
			if cmd.Root, err = b.storePlaced(ctx, before, fill); err != nil {
				return nil, err
			}
			defer cmd.Root.Release()
		}
		cmd.Config.Env, cmd.Discarded, cmd.Output = slices.Concat(cmd.Config.Env, r.proxies), slices.Concat(platformFiles, targets), output
		result, err := b.Host.Run(ctx, cmd, func(writeTar func(io.Writer) error) (err error) {
			after, err = b.keep(b.store.Extend(ctx, before, writeTar))
			return err
		})
		switch code := api.CodeOf(err); {
		case slices.Contains(unstartable, code):
			return nil, failed("%w", err)
		case err == nil && !result.OK():
			return nil, b.explain(result, output.tail())
		}
		return after, err
	})
}

func (b *build) explain(result *api.ExecResult, lastOutput string) error {
	cause := fmt.Sprintf("it exited with status %d", result.ExitCode)
	switch {
	case result.Fault != nil:
		return result.Fault
	case result.Blame == api.BlamePlatform:
		return api.Errorf(api.CodeUnavailable, "the node ended it (%s)", result.Outcome)
	case result.Memory != nil:
		cause = fmt.Sprintf("it ran out of its %d MiB of memory", b.MemoryMB)
	case result.Outcome != api.OutcomeExited:
		cause = fmt.Sprintf("it was ended by signal %d", result.Signal)
	case len(b.Allow) == 0:
		cause += " (with no network, as the build has no allow-list)"
	}
	if lastOutput != "" {
		cause += "; its output ended:\n" + lastOutput
	}
	return failed("%s", cause)
}

// placeMounts returns where the mounts are, with no links on the way.
func (b *build) placeMounts(into *placer, r *running) (targets []string, _ error) {
	for _, m := range r.mounts {
		at, _, err := into.resolve(m.Target)
		if err == nil && at == "/" {
			err = failed("it leads to /")
		}
		if err == nil {
			err = b.placeMount(into, m, at)
		}
		if err != nil {
			return nil, fmt.Errorf("the mount at %.200q: %w", m.Target, err)
		}
		targets = append(targets, at)
	}
	if r.script == "" {
		return targets, nil
	}
	return append(targets, scriptDir), into.putText(path.Join(scriptDir, "script"), tar.Header{Mode: 0o755}, r.script)
}

func (b *build) placeMount(into *placer, m mount, at string) error {
	dir := tar.Header{Typeflag: tar.TypeDir, Mode: 0o1777}
	if m.Type == instructions.MountTypeCache {
		dir.Mode, dir.Uid, dir.Gid = int64(*cmp.Or(m.Mode, new(uint64(0o755)))&0o7777), int(*cmp.Or(m.UID, new(uint64))), int(*cmp.Or(m.GID, new(uint64)))
	}
	if m.Type != instructions.MountTypeBind && m.from == nil {
		return into.putEmptyDir(at, dir)
	}
	c := &copier{copying: &copying{from: m.from}, into: into}
	var err error
	if c.source, err = b.openSource(into.ctx, m.from); err != nil {
		return err
	}
	defer c.source.close()
	found, err := c.find(m.Source)
	if err != nil {
		return err
	}
	if !found.isDir() {
		return c.copyEntry(found.entry, at)
	}
	if err := into.putEmptyDir(at, c.adjusted(found.Header)); err != nil {
		return err
	}
	return c.copyContents(found.entry, found.path, at, "")
}
