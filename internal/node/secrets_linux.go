package node

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/guest/wire"
	"github.com/sandlot-rl/sandlot/internal/node/trajectory"
)

// secrets are in the memory of the node and of the guest, and nowhere else. Nil is none.
type secrets struct {
	values map[string]string
	hidden map[string]string
	hider  *trajectory.Redactor
}

// newSecrets takes NAME=value entries. Of those with one name the last counts, and the others, which
// restored processes may still hold, are only hidden.
func newSecrets(entries []string) *secrets {
	if len(entries) == 0 {
		return nil
	}
	values, hidden := map[string]string{}, map[string]string{}
	for i, entry := range entries {
		name, value, _ := strings.Cut(entry, "=")
		if former, had := values[name]; had && former != value {
			hidden[name+"="+strconv.Itoa(i)] = former
		}
		values[name], hidden[name] = value, value
	}
	return &secrets{values, hidden, trajectory.NewRedactor(hidden)}
}

// alsoHiding adds values that one command gets, and no other.
func (s *secrets) alsoHiding(values map[string]string) *secrets {
	hidden := map[string]string{}
	if s != nil {
		maps.Copy(hidden, s.hidden)
	}
	for name, value := range values {
		hidden[name+"=command"] = value
	}
	return &secrets{s.all(), hidden, trajectory.NewRedactor(hidden)}
}

func (s *secrets) all() map[string]string {
	if s == nil {
		return nil
	}
	return s.values
}

func (s *secrets) names() []string { return slices.Sorted(maps.Keys(s.all())) }

func (s *secrets) redactor() *trajectory.Redactor {
	if s == nil {
		return nil
	}
	return s.hider
}

// redactorFor returns nil for a sandbox that is gone.
func (n *Node) redactorFor(id string) *trajectory.Redactor {
	if s := n.lookup(id); s != nil {
		return s.secrets.Load().redactor()
	}
	return nil
}

// askSecrets learns them from a guest that was adopted or restored.
func askSecrets(ctx context.Context, guest *wire.Session) ([]string, error) {
	var reply wire.Secrets
	err := guest.Call(ctx, &wire.Secrets{}, &reply)
	return reply.Env, err
}

func checkSecrets(secrets map[string]string) error {
	total := 0
	for name, value := range secrets {
		switch total += len(name) + len(value) + 4; { // with what the wire adds
		case name == "" || strings.ContainsAny(name, "=\x00"):
			return invalid("secrets has a name that is empty or holds = or a NUL byte") // unquoted: it may be NAME=value
		case len(value) < api.MinSecretBytes || strings.Contains(value, "\x00"):
			return invalid("the secret %.64q must have at least %d bytes, none of them NUL", name, api.MinSecretBytes)
		}
	}
	if total > api.MaxSecretsBytes {
		return tooLarge("secrets", total, api.MaxSecretsBytes)
	}
	return nil
}

// mapTexts returns a result with change applied to what a workload wrote in it, and leaves the original.
// The pieces of hider's secrets that a cut has left are lost.
func mapTexts(result any, hider *trajectory.Redactor, change func(string) string) any {
	exec := func(r api.ExecResult) api.ExecResult {
		hider.RedactAtCut(&r)
		r.Stdout, r.Stderr = change(r.Stdout), change(r.Stderr)
		return r
	}
	switch r := result.(type) {
	case *api.ExecResult:
		return new(exec(*r))
	case *api.Process:
		process := *r
		process.Command = change(r.Command)
		return &process
	case *api.FileInfo:
		info := *r
		info.Path, info.Target, info.Attributes = change(r.Path), change(r.Target), maps.Clone(r.Attributes)
		for name, value := range info.Attributes {
			info.Attributes[name] = change(value)
		}
		return &info
	case *api.RunResult:
		run := &api.RunResult{SandboxID: r.SandboxID, Result: exec(r.Result), Files: slices.Clone(r.Files)}
		for i := range run.Files {
			run.Files[i].Content = change(run.Files[i].Content)
		}
		return run
	}
	return result
}
