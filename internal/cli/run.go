package cli

import (
	"context"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/client"
	"github.com/sandlot-rl/sandlot/internal/duration"
)

const (
	destroyTimeout = time.Minute
	// A create that takes longer than this is pulling its image, or is in the queue.
	slowCreate = time.Second
	// What a sandbox outlives its one command's timeout by.
	ttlMarginSeconds = 60
)

func (a *app) runCommand() *cobra.Command {
	var create api.CreateRequest
	var opts execOptions
	cmd := &cobra.Command{
		Use:   "run [flags] -- PROGRAM [ARG...]",
		Short: "Run one command in a new sandbox",
		Long:  "Run one command in a new sandbox, then destroy the sandbox.\n\n" + statusHelp,
		Example: `  sandlot run -- uname -a
  sandlot run --image python:3.13 --memory-mb 256 --timeout 10s -- python3 - < solution.py`,
		Args: opts.setProgram,
		RunE: a.withClient(func(ctx context.Context, c *client.Client, _ []string) error {
			if needed := opts.req.TimeoutSeconds + ttlMarginSeconds; create.TTLSeconds == 0 && needed > api.DefaultTTLSeconds {
				create.TTLSeconds = min(needed, api.MaxTTLSeconds)
			}
			sandbox, err := createSandbox(ctx, c, create)
			if err != nil {
				return err
			}
			result, err := a.execute(ctx, c, sandbox.ID, opts)
			discard(ctx, c, sandbox.ID)
			if err != nil {
				return err
			}
			return a.reportResult(result, opts)
		}),
	}
	addCreateFlags(cmd.Flags(), &create)
	a.addExecFlags(cmd, &opts)
	return cmd
}

func createSandbox(ctx context.Context, c *client.Client, req api.CreateRequest) (*api.Sandbox, error) {
	ctx, done := creating(ctx, req.Image)
	defer done()
	return c.Create(ctx, withoutUnset(req))
}

// creating returns a context that outlasts ctx by a moment, or a sandbox could be made whose ID
// nobody learns.
func creating(ctx context.Context, image string) (patient context.Context, done func()) {
	patient, release := duration.Linger(ctx, slowCreate)
	notice := time.AfterFunc(slowCreate, func() {
		if image != "" && image != api.HostImage && isTerminal(os.Stderr) {
			warn("waiting for the image %s, or for room on the node", image)
		}
	})
	return patient, func() { notice.Stop(); release() }
}

// discard destroys a sandbox even if ctx has ended. A failure does not change the exit status.
func discard(ctx context.Context, c *client.Client, id string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), destroyTimeout)
	defer cancel()
	if err := c.Destroy(ctx, id); err != nil {
		warn("sandbox %s may be left until its TTL: %v", id, err)
	}
}
