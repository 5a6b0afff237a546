package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/client"
)

// How long a command gets to end by itself once its job is lost.
const lostJobGrace = 10 * time.Second

func (a *app) jobRunCommand() *cobra.Command {
	var req api.JobRequest
	cmd := &cobra.Command{
		Use:   "run [flags] -- PROGRAM [ARG...]",
		Short: "Hold a job while a program runs on this machine",
		Long: `Hold a job while a program runs on this machine, with the job's name in ` + jobVariable + `.

When the program ends, so do the job and its sandboxes, and the exit status is the
program's. If the lease is lost, the program is stopped and the status is 125.

A job that parks ends only if the program succeeds, unsignalled. Otherwise it is left
for the next run with the same --name.`,
		Example: "  sandlot job run --lease 2m -- python3 train.py",
		Args:    takes(1, -1),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, argv []string) (err error) {
			lease, err := c.KeepJob(ctx, req)
			if err != nil {
				return err
			}
			defer func() {
				interrupted := ctx.Err() != nil
				ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), destroyTimeout)
				defer cancel()
				// A lost job's name may be another owner's by now.
				if lease.Err() != nil {
					return
				}
				if status, exited := errors.AsType[exitStatus](err); lease.Parks() && (!exited || status != 0 || interrupted) {
					lease.Abandon()
					return
				}
				if err := lease.Close(ctx); err != nil {
					warn("job %s is left until its lease lapses: %v", lease.Name(), err)
				}
			}()
			return runUnder(ctx, lease, argv)
		}),
	}
	a.passesStatus[cmd] = true
	cmd.Flags().SetInterspersed(false)
	cmd.Flags().StringVar(&req.Name, "name", "", "the job's `NAME` (default a random one)")
	addJobFlags(cmd.Flags(), &req)
	return cmd
}

func runUnder(ctx context.Context, lease *client.JobLease, argv []string) error {
	program := exec.Command(argv[0], argv[1:]...)
	program.Env = append(os.Environ(), jobVariable+"="+lease.Name())
	program.Stdin, program.Stdout, program.Stderr = os.Stdin, os.Stdout, os.Stderr
	if err := program.Start(); errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		return api.Errorf(api.CodeCommandNotFound, "%w", err)
	} else if err != nil {
		return api.Errorf(api.CodeNotExecutable, "%w", err)
	}
	ended := make(chan error, 1)
	go func() { ended <- program.Wait() }()
	defer context.AfterFunc(ctx, func() { passSignal(ctx, program.Process) })()

	select {
	case err := <-ended:
		if program.ProcessState == nil {
			return fmt.Errorf("wait for %s: %w", argv[0], err)
		}
	case <-lease.Done():
		_ = program.Process.Signal(syscall.SIGTERM) // it may have just ended
		defer time.AfterFunc(lostJobGrace, func() { _ = program.Process.Kill() }).Stop()
		<-ended
		return fmt.Errorf("stopped %s, as its job is lost: %w", argv[0], lease.Err())
	}
	if status := program.ProcessState.Sys().(syscall.WaitStatus); status.Signaled() {
		return exitStatus(statusSignalBase + int(status.Signal()))
	}
	return exitStatus(program.ProcessState.ExitCode())
}

// passSignal sends on the signal that ended ctx, but not a Ctrl-C, which the program has had too.
func passSignal(ctx context.Context, program *os.Process) {
	sig, ok := errors.AsType[interruption](context.Cause(ctx))
	if foreground, _ := inForeground(); ok && (syscall.Signal(sig) != syscall.SIGINT || !foreground) {
		_ = program.Signal(syscall.Signal(sig)) // it may have just ended
	}
}
