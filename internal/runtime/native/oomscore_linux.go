package native

import (
	"os"
	"strconv"
)

const (
	oomScoreFile = "/proc/self/oom_score_adj"
	// Should the host run out of memory, a sandbox goes before the node.
	sandboxOOMScore = 500
)

// outlastSandboxes takes back a score that would have the node go first, as a kubelet gives most pods.
func outlastSandboxes() {
	text, _ := readSetting(oomScoreFile)
	if score, _ := strconv.Atoi(text); score >= sandboxOOMScore {
		_ = os.WriteFile(oomScoreFile, []byte("0"), 0) // not everywhere allowed
	}
}
