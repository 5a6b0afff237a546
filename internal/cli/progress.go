package cli

import (
	"io"
	"os"
	"sync"
	"time"

	"github.com/schollz/progressbar/v3"

	"github.com/sandlot-rl/sandlot/api"
)

const progressInterval = 100 * time.Millisecond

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

// pullBar appears once there is something to fetch. A failure to draw it is no failure of the pull.
type pullBar struct {
	label  string
	hidden bool
	bar    *progressbar.ProgressBar
}

func (p *pullBar) show(progress api.PullProgress) {
	if p.hidden || progress.TotalBytes <= 0 {
		return
	}
	if p.bar == nil {
		p.bar = progressbar.NewOptions64(progress.TotalBytes,
			progressbar.OptionSetWriter(os.Stderr),
			progressbar.OptionSetDescription(p.label),
			progressbar.OptionShowBytes(true),
			progressbar.OptionUseIECUnits(true),
			progressbar.OptionShowCount(),
			progressbar.OptionSetWidth(15),
			progressbar.OptionThrottle(progressInterval),
			progressbar.OptionSetRenderBlankState(true),
		)
	}
	if p.bar.GetMax64() != progress.TotalBytes {
		p.bar.ChangeMax64(progress.TotalBytes)
	}
	_ = p.bar.Set64(progress.DoneBytes)
}

func (p *pullBar) clear() {
	if p.bar != nil {
		_ = p.bar.Clear()
		p.bar = nil
	}
}

// withProgress draws a bar, on a terminal, as the tar of source is read.
func withProgress(archive io.Reader, source string) (body io.Reader, done func()) {
	if source == standardStream || !isTerminal(os.Stderr) {
		return archive, func() {}
	}
	u := &uploadBar{Reader: archive, bar: pullBar{label: printable(source)}, progress: api.PullProgress{TotalBytes: packedSize(source)}}
	body = u
	if _, seeks := archive.(io.Seeker); seeks {
		body = seekingBar{u}
	}
	return body, func() {
		u.mu.Lock()
		defer u.mu.Unlock()
		u.bar.clear()
		u.bar.hidden = true
	}
}
