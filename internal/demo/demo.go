// Package demo shows sandboxes at work: many small programs, a few that misbehave, and agents at tasks.
package demo

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/client"
)

// DefaultPrograms takes a few seconds on a small machine.
const DefaultPrograms = 300

// Report is what the demo saw.
type Report struct {
	OK bool `json:"ok"`
	// Waivers are what its node went without.
	Waivers  []Waiver `json:"waivers,omitempty"`
	Programs int      `json:"programs"`
	AtOnce   int      `json:"at_once"`
	Correct  int      `json:"correct"`
	// Failures explains each program that was not correct.
	Failures  []string `json:"failures,omitempty"`
	Seconds   float64  `json:"seconds"`
	PerSecond float64  `json:"per_second"`
	// The latencies run from a create to its program's result: among the others, and one at a time.
	P50MS      float64       `json:"p50_ms"`
	P99MS      float64       `json:"p99_ms"`
	AloneP50MS float64       `json:"alone_p50_ms"`
	Mischief   []Containment `json:"mischief"`
	Tasks      []Grading     `json:"tasks"`
	// TasksSkipped says why there are none.
	TasksSkipped string `json:"tasks_skipped,omitempty"`
}

// Waiver is a protection that the node lacks, and what that costs.
type Waiver struct {
	Name string `json:"name"`
	Cost string `json:"cost"`
}

// Containment is what became of a program that misbehaved.
type Containment struct {
	Name      string `json:"name"`
	Attempt   string `json:"attempt"`
	Contained bool   `json:"contained"`
	Outcome   string `json:"outcome"`
	// Waived says that it was not tried, as nothing would have stopped it.
	Waived bool `json:"waived,omitempty"`
}

// Run runs at least one program, the misbehaving ones and the tasks, on the host image. A check that fails is
// in the report and is no error.
func Run(ctx context.Context, c *client.Client, programs int, waivers []Waiver, screen *Screen) (*Report, error) {
	report := &Report{Waivers: waivers, Programs: programs, AtOnce: min(programs, max(8, 2*runtime.NumCPU()), 64)}
	// The first create builds the host image, and tells if this machine cannot run it.
	if err := inSandbox(ctx, c, api.CreateRequest{}, func(string) error { return nil }); err != nil {
		return nil, err
	}
	screen.waivers(waivers)
	screen.beginPrograms(report)
	runSideBySide(ctx, c, report, screen)
	runAlone(ctx, c, report)
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	screen.endPrograms(report)

	report.OK = len(report.Failures) == 0
	screen.beginMischief()
	for _, m := range mischiefs {
		seen := m.try(ctx, c, waivers)
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		report.OK = report.OK && (seen.Contained || seen.Waived)
		report.Mischief = append(report.Mischief, seen)
		screen.containment(seen)
	}
	if runTasks(ctx, c, report, screen); ctx.Err() != nil {
		return nil, ctx.Err()
	}
	return report, screen.err
}

func runSideBySide(ctx context.Context, c *client.Client, report *Report, screen *Screen) {
	var (
		mu        sync.Mutex
		latencies []time.Duration
		group     errgroup.Group
	)
	group.SetLimit(report.AtOnce)
	start := time.Now()
	for n := 0; n < report.Programs && ctx.Err() == nil; n++ {
		group.Go(func() error {
			latency, err := runProgram(ctx, c, nthProgram(n))
			if ctx.Err() != nil {
				return nil
			}
			mu.Lock()
			defer mu.Unlock()
			if latencies = append(latencies, latency); err == nil {
				report.Correct++
			} else {
				report.Failures = append(report.Failures, err.Error())
			}
			screen.program(err == nil, len(latencies), report.Programs)
			return nil
		})
	}
	_ = group.Wait() // failures are in the report
	report.Seconds = time.Since(start).Seconds()
	report.PerSecond = float64(report.Correct) / report.Seconds
	report.P50MS, report.P99MS = percentileMS(latencies, 50), percentileMS(latencies, 99)
}

// runAlone measures latency without the wait for a CPU, which is most of it side by side.
func runAlone(ctx context.Context, c *client.Client, report *Report) {
	var latencies []time.Duration
	for n := range min(report.Programs, 3*len(kinds)) {
		latency, err := runProgram(ctx, c, nthProgram(n))
		if latencies = append(latencies, latency); err != nil {
			report.Failures = append(report.Failures, err.Error())
		}
	}
	report.AloneP50MS = percentileMS(latencies, 50)
}

func runProgram(ctx context.Context, c *client.Client, p program) (latency time.Duration, err error) {
	start := time.Now()
	err = inSandbox(ctx, c, api.CreateRequest{}, func(id string) error {
		req := shell(p.script)
		req.Stdin = p.stdin
		result, err := c.Exec(ctx, id, req)
		if latency = time.Since(start); err != nil {
			return err
		}
		return p.check(result)
	})
	return latency, err
}

func percentileMS(latencies []time.Duration, percent int) float64 {
	if len(latencies) == 0 {
		return 0
	}
	slices.Sort(latencies)
	return latencies[(len(latencies)*percent+99)/100-1].Seconds() * 1000
}

// inSandbox gives work a sandbox of its own. A create or destroy that has begun outlasts ctx.
func inSandbox(ctx context.Context, c *client.Client, req api.CreateRequest, work func(id string) error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	ctx = context.WithoutCancel(ctx)
	sandbox, err := c.Create(ctx, req)
	if err != nil {
		return err
	}
	return errors.Join(work(sandbox.ID), c.Destroy(ctx, sandbox.ID))
}

func shell(script string) api.ExecRequest {
	return api.ExecRequest{Argv: []string{"sh", "-c", script}, TimeoutSeconds: 60}
}

func unexpected(result *api.ExecResult) error {
	return fmt.Errorf("it %s with status %d, stdout %.80q and stderr %.160q",
		result.Outcome, result.ExitCode, result.Stdout, strings.TrimSpace(result.Stderr))
}
