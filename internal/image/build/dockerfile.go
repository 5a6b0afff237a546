//go:build linux

package build

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/buildkit/frontend/dockerfile/parser"
	"github.com/moby/patternmatcher"
	"github.com/moby/patternmatcher/ignorefile"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/pattern"
)

const (
	maxIgnorePatterns = 4096
	maxStages         = 256
)

// dockerfile is a file of which every instruction is supported.
type dockerfile struct {
	escape  rune
	globals []instruction // the ARGs before the first FROM
	stages  []stage
}

type stage struct {
	from     instruction
	commands []instruction
}

func (s stage) header() *instructions.Stage { return s.from.parsed.(*instructions.Stage) }

type instruction struct {
	line   int
	text   string
	parsed any // a command or the Stage of package instructions
}

func (in instruction) summary() string {
	const mostRunes = 100
	text := []rune(strings.Join(strings.Fields(in.text), " "))
	if len(text) > mostRunes {
		return string(text[:mostRunes]) + "..."
	}
	return string(text)
}

func (in instruction) blame(err error) error {
	return fmt.Errorf("line %d: %s: %w", in.line, in.summary(), err)
}

// readDockerfile also reads the patterns that go with it.
func (b *build) readDockerfile(ctx context.Context) (text []byte, _ error) {
	files, err := openView(ctx, b.Context, nil)
	if err != nil {
		return nil, err
	}
	defer files.close()
	lists := []string{".dockerignore"}
	if text = []byte(b.DockerfileText); len(text) == 0 {
		name := cmp.Or(b.Dockerfile, "Dockerfile")
		if text, err = files.readFile(name, api.MaxDockerfileBytes); err == nil && text == nil && b.Dockerfile == "" {
			text, err = files.readFile("dockerfile", api.MaxDockerfileBytes)
		}
		if err != nil {
			return nil, err
		} else if text == nil {
			return nil, refused("the context has no file %.200q", name)
		}
		lists = []string{name + ".dockerignore", ".dockerignore"}
	}
	for _, name := range lists {
		list, err := files.readFile(name, api.MaxDockerfileBytes)
		if err != nil {
			return nil, err
		} else if list == nil {
			continue
		}
		if b.ignored, err = parseIgnored(list); err != nil {
			return nil, refused("%.200s: %.300s", name, err.Error())
		}
		break
	}
	return text, nil
}

// checkText refuses what would read as one line. A .dockerignore would then leave nothing out.
func checkText(text []byte) error {
	switch {
	case bytes.IndexByte(text, 0) >= 0:
		return errors.New("it has NUL bytes, as UTF-16 does: save it as UTF-8")
	case bytes.IndexByte(text, '\n') < 0 && bytes.IndexByte(bytes.TrimSpace(text), '\r') >= 0:
		return errors.New("its lines end in carriage returns alone: save it with line feeds")
	}
	return nil
}

func parseIgnored(list []byte) ([]string, error) {
	if err := checkText(list); err != nil {
		return nil, err
	}
	patterns, err := ignorefile.ReadAll(bytes.NewReader(list))
	if err != nil {
		return nil, err
	}
	return patterns, checkPatterns(patterns)
}

func checkPatterns(patterns []string) error {
	if len(patterns) > maxIgnorePatterns {
		return fmt.Errorf("it has more than %d patterns", maxIgnorePatterns)
	}
	for _, pattern := range patterns {
		// Each is compiled on its first use, and a negation is used only after a match.
		matcher, err := patternmatcher.New([]string{"**", pattern})
		if err == nil && !matcher.Exclusions() {
			matcher, err = patternmatcher.New([]string{pattern})
		}
		if err == nil {
			_, err = matcher.MatchesOrParentMatches("a")
		}
		if err != nil {
			return fmt.Errorf("the pattern %.100q: %w", pattern, err)
		}
	}
	return nil
}

var standardSyntax = pattern.Lazy(`^(docker\.io/)?docker/dockerfile(-upstream)?([:@]|$)`)

func parse(text []byte) (*dockerfile, error) {
	if err := checkText(text); err != nil {
		return nil, refused("the Dockerfile: %w", err)
	}
	// A heredoc would keep its carriage returns, which no shell takes.
	text = bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n"))
	if syntax, _, where, found := parser.DetectSyntax(text); found && !standardSyntax().MatchString(syntax) {
		return nil, refused("line %d: the syntax %.100q is not supported, only docker/dockerfile", firstLine(where), syntax)
	}
	tree, err := parser.Parse(bytes.NewReader(text))
	if located, ok := errors.AsType[*parser.LocationError](err); ok && len(located.Locations) > 0 {
		return nil, refused("line %d: %.500s", firstLine(located.Locations[0]), err.Error())
	} else if err != nil {
		return nil, asRefusal(err)
	}
	if count := len(tree.AST.Children); count > api.MaxBuildInstructions {
		return nil, api.Errorf(api.CodeTooLarge, "the Dockerfile has %d instructions; the limit is %d", count, api.MaxBuildInstructions)
	}
	file := &dockerfile{escape: tree.EscapeToken}
	for _, node := range tree.AST.Children {
		in := instruction{line: node.StartLine, text: node.Original}
		if in.parsed, err = instructions.ParseInstruction(node); err == nil {
			err = cmp.Or(checkSupported(in.parsed, node.Flags), file.add(in))
		}
		if err != nil {
			return nil, in.blame(asRefusal(err))
		}
	}
	if len(file.stages) == 0 {
		return nil, refused("the Dockerfile has no FROM")
	}
	return file, nil
}

func firstLine(where []parser.Range) int {
	if len(where) == 0 {
		return 1
	}
	return max(where[0].Start.Line, 1)
}

func (f *dockerfile) add(in instruction) error {
	_, isArg := in.parsed.(*instructions.ArgCommand)
	switch header, isFrom := in.parsed.(*instructions.Stage); {
	case isFrom && f.find(header.Name) >= 0:
		return refused("an earlier stage has that name")
	case isFrom && len(f.stages) == maxStages:
		return api.Errorf(api.CodeTooLarge, "a Dockerfile may have %d stages", maxStages)
	case isFrom:
		f.stages = append(f.stages, stage{from: in})
	case len(f.stages) > 0:
		last := &f.stages[len(f.stages)-1]
		last.commands = append(last.commands, in)
	case isArg:
		f.globals = append(f.globals, in)
	default:
		return refused("only ARG may come before the first FROM")
	}
	return nil
}

// find returns the index of the stage with that name, or -1.
func (f *dockerfile) find(name string) int {
	for i, s := range f.stages {
		if name != "" && strings.EqualFold(s.header().Name, name) {
			return i
		}
	}
	return -1
}

var unsupportedRunFlag = pattern.Lazy(`^--(security=insecure|device|network=host)|^--mount=(?:.*,)?(type=(?:secret|ssh))\b`)

// checkSupported refuses what needs no variable's value to be told.
func checkSupported(parsed any, flags []string) error {
	switch c := parsed.(type) {
	case *instructions.RunCommand:
		for _, flag := range flags {
			if match := unsupportedRunFlag().FindStringSubmatch(flag); match != nil {
				return refused("RUN --%s is not supported", cmp.Or(match[1], "mount="+match[2]))
			}
		}
	case *instructions.AddCommand:
		if c.KeepGitDir != nil {
			return errGit
		}
		return checkNoGit(c.SourcePaths)
	case *instructions.Stage, *instructions.CopyCommand, *instructions.WorkdirCommand, *instructions.ArgCommand, *instructions.EnvCommand,
		*instructions.UserCommand, *instructions.ShellCommand, *instructions.EntrypointCommand, *instructions.CmdCommand,
		*instructions.LabelCommand, *instructions.MaintainerCommand, *instructions.ExposeCommand, *instructions.VolumeCommand,
		*instructions.StopSignalCommand, *instructions.HealthCheckCommand:
	case instructions.Command:
		return refused("%s is not supported", strings.ToUpper(c.Name()))
	}
	return nil
}

var (
	gitAddress = pattern.Lazy(`^(git@[^/]+:|git://|ssh://|https?://[^?#]*\.git(#.*)?$)`)
	errGit     = refused("ADD of a Git repository is not supported: clone it in a RUN")
)

func checkNoGit(sources []string) error {
	for _, source := range sources {
		if gitAddress().MatchString(source) {
			return errGit
		}
	}
	return nil
}
