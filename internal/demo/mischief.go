package demo

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/client"
)

// mischief is a program that misbehaves. Each is bounded even without its sandbox's limit.
type mischief struct {
	name, attempt string
	waiver        string // of the limit that stops it
	// run returns what became of the program, or an error if it was not contained.
	run func(ctx context.Context, c *client.Client, id string) (string, error)
}

var small = api.CreateRequest{CPUs: 0.5, MemoryMB: 64, DiskMB: 16, PIDs: 32}

var mischiefs = []mischief{
	{"memory hog", "holds 256 MiB", "memory-limit", hogMemory},
	{"endless loop", "never ends", "", loopForever},
	{"fork storm", "starts 200 processes", "", stormForks},
	{"disk filler", "writes 128 MiB", "disk-quota", fillDisk},
	{"wiped root", "rm -rf /bin /etc /lib ...", "", wipeRoot},
}

func (m mischief) try(ctx context.Context, c *client.Client, waivers []Waiver) Containment {
	seen := Containment{Name: m.name, Attempt: m.attempt}
	if slices.ContainsFunc(waivers, func(w Waiver) bool { return w.Name == m.waiver }) {
		seen.Waived, seen.Outcome = true, "not tried: "+m.waiver+" is waived"
		return seen
	}
	err := inSandbox(ctx, c, small, func(id string) (err error) {
		seen.Outcome, err = m.run(ctx, c, id)
		return err
	})
	if seen.Contained = err == nil; err != nil {
		seen.Outcome = err.Error()
	}
	return seen
}

func hogMemory(ctx context.Context, c *client.Client, id string) (string, error) {
	// With no newline in its input, tail keeps all of it.
	result, err := c.Exec(ctx, id, shell("head -c 268435456 /dev/zero | tail -n 1 >/dev/null"))
	if err != nil {
		return "", err
	}
	if result.Outcome != api.OutcomeOutOfMemory || result.Memory == nil {
		return "", unexpected(result)
	}
	return fmt.Sprintf("%s at its limit of %d MiB", result.Outcome, result.Memory.LimitBytes>>20), nil
}

func loopForever(ctx context.Context, c *client.Client, id string) (string, error) {
	req := shell("while :; do :; done")
	req.TimeoutSeconds = 0.3
	result, err := c.Exec(ctx, id, req)
	if err != nil {
		return "", err
	}
	if result.Outcome != api.OutcomeTimedOut {
		return "", unexpected(result)
	}
	return fmt.Sprintf("%s, killed after %.0f ms", result.Outcome, result.DurationMS), nil
}

func stormForks(ctx context.Context, c *client.Client, id string) (string, error) {
	req := shell("for i in $(seq 200); do sleep 10 >/dev/null 2>&1 & echo; done")
	req.TimeoutSeconds = 3 // dash gives up at once, but bash keeps trying
	result, err := c.Exec(ctx, id, req)
	if err != nil {
		return "", err
	}
	started := int64(strings.Count(result.Stdout, "\n"))
	if started > small.PIDs || !strings.Contains(result.Stderr, "fork") {
		return "", fmt.Errorf("it started %d: %w", started, unexpected(result))
	}
	return fmt.Sprintf("refused after %d, with a limit of %d", started, small.PIDs), nil
}

func fillDisk(ctx context.Context, c *client.Client, id string) (string, error) {
	result, err := c.Exec(ctx, id, shell("head -c 134217728 /dev/zero >/big; wc -c </big"))
	if err != nil {
		return "", err
	}
	size, err := strconv.ParseInt(strings.TrimSpace(result.Stdout), 10, 64)
	if err != nil || size > small.DiskMB<<20 || !strings.Contains(result.Stderr, "No space left") {
		return "", unexpected(result)
	}
	return fmt.Sprintf("no space left after %.1f of its %d MiB", float64(size)/(1<<20), small.DiskMB), nil
}

// onlyInSandbox starts a script that must never run anywhere else.
const onlyInSandbox = `[ "$(uname -n)" = sandlot ] && [ "$(cat /proc/1/comm)" = sandlot-guest ] || { echo not in a sandbox >&2; exit 1; }
`

func wipeRoot(ctx context.Context, c *client.Client, id string) (string, error) {
	probe := api.ExecRequest{Argv: []string{"cat", "/etc/passwd"}}
	before, err := c.Exec(ctx, id, probe)
	if err != nil {
		return "", err
	}
	// The rest of /usr is spared only because it can be large enough to take minutes.
	wipe, err := c.Exec(ctx, id, shell(onlyInSandbox+"rm -rf /bin /etc /home /lib /lib64 /root /sbin /var /usr/bin /usr/sbin"))
	if err != nil {
		return "", err
	}
	if after, err := c.Exec(ctx, id, probe); err == nil && after.OK() {
		return "", fmt.Errorf("the root is still there: %w", unexpected(wipe))
	} else if err != nil && api.CodeOf(err) != api.CodeCommandNotFound {
		return "", err
	}
	err = inSandbox(ctx, c, small, func(fresh string) error {
		again, err := c.Exec(ctx, fresh, probe)
		if err == nil && (!again.OK() || again.Stdout != before.Stdout) {
			err = errors.Join(errors.New("a fresh sandbox is damaged"), unexpected(again))
		}
		return err
	})
	return "its own files are gone; a fresh sandbox is intact", err
}
