package trust

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/thread"
)

const (
	maxReportBytes    = 128 << 20
	maxComplaintBytes = 500
)

// Scan runs the scanner over a stack of layers, bottom first. It needs an empty directory, which the caller removes.
func (s *Scanner) Scan(ctx context.Context, layers []string, scratch string) (*Result, []api.Vulnerability, error) {
	limited, cancel := context.WithTimeoutCause(ctx, s.timeout, fmt.Errorf("it took longer than %v", s.timeout))
	defer cancel()
	var output []byte
	err := thread.Spend(func() error {
		root, err := mountRoot(layers, scratch)
		if err != nil {
			return fmt.Errorf("mount the image: %w", err)
		}
		defer unix.Unmount(root, unix.MNT_DETACH) //nolint:errcheck // it also goes with the thread
		output, err = s.run(limited, root)
		return err
	})
	if ctx.Err() != nil {
		return nil, nil, context.Cause(ctx)
	}
	var result *Result
	var found []api.Vulnerability
	if err == nil {
		result, found, err = s.readReport(output)
	}
	if err != nil {
		return nil, nil, api.Errorf(api.CodeScanFailed, "the node's image policy requires a scan, and %s failed: %w", filepath.Base(s.program), err)
	}
	return result, found, nil
}

// mountRoot gives this thread, and so its children, a mount namespace in which the layers are merged.
func mountRoot(layers []string, scratch string) (root string, _ error) {
	if err := unix.Unshare(unix.CLONE_NEWNS | unix.CLONE_FS); err != nil {
		return "", err
	}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return "", err
	}
	if err := unix.Chdir(scratch); err != nil {
		return "", err
	}
	// A mount's options hold one page, so the layers get short names. Overlayfs wants at least two.
	var names []string
	err := errors.Join(os.Mkdir("root", 0o700), os.Mkdir("empty", 0o700))
	for i, layer := range slices.Backward(layers) {
		names, err = append(names, strconv.Itoa(i)), errors.Join(err, os.Symlink(layer, strconv.Itoa(i)))
	}
	if err != nil {
		return "", err
	}
	const flags = unix.MS_RDONLY | unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC
	return filepath.Join(scratch, "root"), unix.Mount("overlay", "root", "overlay", flags, "redirect_dir=on,lowerdir="+strings.Join(append(names, "empty"), ":"))
}

func (s *Scanner) run(ctx context.Context, root string) ([]byte, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	cmd := exec.CommandContext(ctx, s.program, append(slices.Clone(s.command[1:]), root)...)
	// Not in the image, whose own .trivyignore would be obeyed there.
	cmd.Dir = s.dir
	cmd.Env = slices.DeleteFunc(cmd.Environ(), func(entry string) bool { return strings.HasPrefix(entry, "SANDLOT_") })
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: unix.SIGKILL}
	cmd.Cancel, cmd.WaitDelay = func() error { return unix.Kill(-cmd.Process.Pid, unix.SIGKILL) }, time.Second
	report, complaints := &boundedOutput{stop: cancel}, &lastWords{}
	cmd.Stdout, cmd.Stderr = report, complaints
	switch err := cmd.Run(); {
	case ctx.Err() != nil:
		return nil, context.Cause(ctx)
	case err != nil:
		return nil, fmt.Errorf("%w, having said %q", err, bytes.TrimSpace(complaints.text))
	}
	return report.text, nil
}

type boundedOutput struct {
	text []byte
	stop context.CancelCauseFunc
}

func (b *boundedOutput) Write(p []byte) (int, error) {
	if len(b.text)+len(p) > maxReportBytes {
		b.stop(fmt.Errorf("its report is larger than %d MiB", maxReportBytes>>20))
	} else {
		b.text = append(b.text, p...)
	}
	return len(p), nil
}

type lastWords struct{ text []byte }

func (w *lastWords) Write(p []byte) (int, error) {
	w.text = append(w.text, p...)
	w.text = w.text[max(0, len(w.text)-maxComplaintBytes):]
	return len(p), nil
}
