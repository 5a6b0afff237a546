//go:build linux

package build

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/image"
	"github.com/sandlot-rl/sandlot/internal/pattern"
)

// configure applies an instruction that changes no file.
func (p *planner) configure(parsed any) error {
	config := &p.config
	switch c := parsed.(type) {
	case *instructions.EnvCommand:
		for _, pair := range c.Env {
			if pair.Key == "" || strings.Contains(pair.Key, "=") {
				return refused("%.100q is no name for a variable", pair.Key)
			}
			if p.setEnv(pair.Key, pair.Value); len(config.Env) > maxEntries {
				break
			}
		}
		return checkArguments("the variables", config.Env)
	case *instructions.UserCommand:
		config.User = c.User
	case *instructions.ShellCommand:
		config.Shell = c.Shell
	case *instructions.CmdCommand:
		config.Cmd, p.hasCmd = p.argv(c.CmdLine, c.PrependShell), true
	case *instructions.EntrypointCommand:
		if config.Entrypoint = p.argv(c.CmdLine, c.PrependShell); !p.hasCmd {
			config.Cmd = nil // the base's was meant for another program
		}
	case *instructions.LabelCommand:
		for _, pair := range c.Labels {
			config.Labels[pair.Key] = pair.Value
		}
	case *instructions.VolumeCommand:
		for _, volume := range c.Volumes {
			config.Volumes[volume] = struct{}{}
		}
	case *instructions.StopSignalCommand:
		config.StopSignal = c.Signal
	case *instructions.HealthCheckCommand:
		h := c.Health
		config.Healthcheck = &image.Healthcheck{
			Test: h.Test, Interval: h.Interval, Timeout: h.Timeout, StartPeriod: h.StartPeriod, StartInterval: h.StartInterval, Retries: h.Retries,
		}
	case *instructions.ExposeCommand:
		return p.expose(c.Ports)
	}
	return nil
}

func (p *planner) setEnv(name, value string) {
	p.vars[name] = value
	if i := slices.IndexFunc(p.config.Env, func(entry string) bool { return strings.HasPrefix(entry, name+"=") }); i >= 0 {
		p.config.Env[i] = name + "=" + value
	} else {
		p.config.Env = append(p.config.Env, name+"="+value)
	}
}

func (p *planner) argv(words []string, inShell bool) []string {
	switch {
	case !inShell:
		return words
	case len(p.config.Shell) == 0:
		return slices.Concat([]string{"/bin/sh", "-c"}, words)
	}
	return slices.Concat(p.config.Shell, words)
}

// Docker takes a host's address and port before the image's, and drops them.
var portPattern = pattern.Lazy(`^(?:.*:)?(\d{1,5})(?:-(\d{1,5}))?(?:/(tcp|udp|sctp))?$`)

func (p *planner) expose(words []string) error {
	for _, word := range words {
		expanded, err := p.word(word)
		if err != nil {
			return err
		}
		for port := range strings.FieldsSeq(strings.ToLower(expanded)) {
			match := portPattern().FindStringSubmatch(port)
			if match == nil {
				return refused("%.100q is not PORT[-PORT][/tcp|/udp|/sctp]", port)
			}
			first, _ := strconv.Atoi(match[1])
			last, _ := strconv.Atoi(cmp.Or(match[2], match[1]))
			if last < first || last > 65535 {
				return refused("%.100q is no port, or range of them, up to 65535", port)
			}
			for number := first; number <= last; number++ {
				p.config.ExposedPorts[strconv.Itoa(number)+"/"+cmp.Or(match[3], "tcp")] = struct{}{}
			}
			if err := cmp.Or(p.checkCounts(), p.graph.words.spend((last-first)*len(port))); err != nil {
				return err
			}
		}
	}
	return nil
}

// maxEntries bounds what each later stage would have a copy of.
const maxEntries = 4096

func (p *planner) checkCounts() error {
	if c := &p.config; max(len(p.vars), len(c.Env), len(c.Labels), len(c.ExposedPorts), len(c.Volumes)) > maxEntries {
		return api.Errorf(api.CodeTooLarge, "a stage may have %d each of variables, labels, ports and volumes", maxEntries)
	}
	return nil
}

// checkArguments holds a list to what a program can be started with.
func checkArguments(what string, list []string) error {
	total := 0
	for _, entry := range list {
		if total += len(entry) + 1; len(entry) > api.MaxArgBytes || total > api.MaxArgvBytes {
			return api.Errorf(api.CodeTooLarge, "%s may have %d bytes each and %d together", what, api.MaxArgBytes, api.MaxArgvBytes)
		}
	}
	return nil
}
