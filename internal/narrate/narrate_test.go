package narrate_test

import (
	"testing"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/narrate"
)

func TestCommand(t *testing.T) {
	const exited = api.OutcomeExited
	for want, ran := range map[string]api.ExecResult{
		"[exit status 0]":                         {Outcome: exited},
		"a\uFFFDb\n":                              {Outcome: exited, Stdout: "a\xff\xfeb\n"},
		"out\nerr\n[exit status 3]":               {Outcome: exited, Stdout: "out", Stderr: "err", ExitCode: 3},
		"abc\n[21 of 26 bytes were cut here]\nyz": {Outcome: exited, Stderr: "abcyz", StderrBytes: 26},
		"[signaled]\n[exit status 139]":           {Outcome: api.OutcomeSignaled, ExitCode: 139},
		"[out of memory]\n[a process was killed for lack of memory; the sandbox's limit is 64 MiB]": {
			Outcome: api.OutcomeOutOfMemory, ExitCode: 137, Memory: &api.MemoryUse{LimitBytes: 64 << 20},
		},
		"[the platform is to blame, not the command: a layer is missing]": {
			Outcome: exited, Fault: api.Errorf(api.CodeRegistryUnavailable, "a layer is missing"),
		},
	} {
		if got := narrate.Command(&ran); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
