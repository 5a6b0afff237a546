package bench

import (
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

const e2bName = "e2b"

//go:embed e2b.mjs
var e2bProgram []byte

func measureE2B(ctx context.Context, r *rig, result *Result) error {
	program := filepath.Join(r.dir, "e2b.mjs")
	sdk, err := filepath.Abs(r.E2BPackage)
	if err == nil {
		err = os.WriteFile(program, e2bProgram, 0o600)
	}
	if err != nil {
		return err
	}
	r.nodeFlags = []string{"--e2b-base", r.image}
	defer func() { r.nodeFlags = nil }()
	if err := r.startWarmNode(ctx); err != nil {
		return err
	}
	url, key := r.node.Address()
	node := exec.CommandContext(ctx, "node", program, sdk, strconv.Itoa(r.Samples), strconv.Itoa(r.Idle))
	node.Env = []string{"E2B_API_URL=" + url, "E2B_SANDBOX_URL=" + url, "E2B_API_KEY=" + key, "E2B_VALIDATE_API_KEY=false", "E2B_DOMAIN=localhost"}
	var complaints strings.Builder
	node.Stderr = &complaints
	var report struct {
		Version          string
		Starts, Commands latencies
		Crowd            time.Duration
		Failures         []string
	}
	output, err := node.Output()
	if err == nil {
		err = json.Unmarshal(output, &report)
	}
	if err != nil {
		return fmt.Errorf("run the SDK under Node.js: %w: %s", err, complaints.String())
	}
	const targetMS = 30
	result.add(
		figure("Sandbox.create and a first command, p50", report.Starts.percentile(50), milliseconds).atMost(targetMS),
		figure("p99", report.Starts.percentile(99), milliseconds),
		figure("one more command, p50", report.Commands.percentile(50), milliseconds),
		figure(fmt.Sprintf("%d at once, each with a command", r.Idle), report.Crowd.Seconds(), seconds),
		figure("failures among them, file transfers and kills included", float64(len(report.Failures)), "").atMost(0),
	)
	result.note("The npm package e2b %s with its defaults, in one process: %d samples back to back, on the template base, with public egress.", report.Version, r.Samples)
	if len(report.Failures) > 0 {
		result.note("The first failure: %s", report.Failures[0])
	}
	return nil
}
