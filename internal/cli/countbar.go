package cli

import (
	"os"
	"sync"

	"github.com/schollz/progressbar/v3"
)

// countBar is drawn on a terminal alone, and is safe for concurrent use. A failure to draw it is no failure of the work.
type countBar struct {
	mu   sync.Mutex
	bar  *progressbar.ProgressBar // nil if it is not drawn
	done int
}

func newCountBar(label string, total int) *countBar {
	if !isTerminal(os.Stderr) {
		return new(countBar)
	}
	return &countBar{bar: progressbar.NewOptions(total, progressbar.OptionSetWriter(os.Stderr), progressbar.OptionSetDescription(label),
		progressbar.OptionShowCount(), progressbar.OptionSetWidth(30), progressbar.OptionThrottle(progressInterval),
		progressbar.OptionSetRenderBlankState(true), progressbar.OptionClearOnFinish())}
}

func (b *countBar) add(count int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.done += count; b.bar != nil {
		_ = b.bar.Add(count)
	}
}

func (b *countBar) clear() {
	if b.bar != nil {
		_ = b.bar.Clear()
	}
}

func (b *countBar) warn(format string, args ...any) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.clear()
	warn(format, args...)
}
