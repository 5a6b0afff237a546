package criu

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/pattern"
)

// logLevel lets only errors through.
const logLevel int32 = 1

// Failure is what CRIU gave as its reasons. They may quote the workload's file names.
type Failure struct{ Reasons string }

func (f *Failure) Error() string { return f.Reasons }

// Is reports a full disk as ENOSPC.
func (f *Failure) Is(target error) bool {
	return target == unix.ENOSPC && strings.HasSuffix(f.Reasons, ": No space left on device")
}

var errorLine = pattern.Lazy(`(?m)Error \([^)]*\): (.*)$`)

// readFailure keeps the first errors, as the later ones only follow from them.
func readFailure(log io.ReaderAt, exit error) error {
	const maxLog, maxReasons, maxReason = 256 << 10, 3, 300
	text, _ := io.ReadAll(io.NewSectionReader(log, 0, maxLog)) // what was read is all that there is to say
	brief := func(line string) string {
		return strings.ToValidUTF8(strings.TrimSpace(line[:min(len(line), maxReason)]), "?")
	}
	var reasons []string
	for _, match := range errorLine().FindAllSubmatch(text, -1) {
		if len(reasons) == maxReasons || len(reasons) > 0 && bytes.HasSuffix(match[1], []byte("FAILED.")) {
			break
		}
		if bytes.Contains(match[1], []byte("RLIMIT_NOFILE for self")) { // it goes on without
			continue
		}
		reasons = append(reasons, brief(string(match[1])))
		if reasons[0] == "sockets: Can't get 1:16 opt: Operation not supported" {
			return api.Errorf(api.CodeCRIUUnavailable, "this CRIU is too old to save a network socket on Linux 6.16 or later: use a newer one, or that of `make criu`")
		}
		if failure := (&Failure{reasons[len(reasons)-1]}); failure.Is(unix.ENOSPC) {
			return failure
		}
	}
	return &Failure{cmp.Or(strings.Join(reasons, "; "), brief(string(text)), fmt.Sprintf("it ended without an answer (%v)", exit))}
}
