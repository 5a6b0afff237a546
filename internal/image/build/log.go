//go:build linux

package build

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"unicode/utf8"
)

const (
	// keptOutputBytes is how far a reader may fall behind and lose nothing.
	keptOutputBytes = 4 << 20
	maxEventBytes   = 64 << 10
	tailBytes       = 600
)

// stepLog is a step's latest output, which each of its builds reads at its own pace.
type stepLog struct {
	mu      sync.Mutex
	data    []byte // only appended to or replaced, so a slice of it stays good
	dropped int64  // bytes before data
	closed  bool
	changed chan struct{} // closed and replaced at each change
}

func newStepLog() *stepLog { return &stepLog{changed: make(chan struct{})} }

func (l *stepLog) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.data = append(l.data, p...)
	if excess := len(l.data) - keptOutputBytes; excess > 0 {
		l.data, l.dropped = l.data[excess:], l.dropped+int64(excess)
	}
	close(l.changed)
	l.changed = make(chan struct{})
	return len(p), nil
}

func (l *stepLog) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed = true
	close(l.changed)
}

// tail returns the last few lines.
func (l *stepLog) tail() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	text := strings.TrimSpace(string(l.data[max(0, len(l.data)-tailBytes):]))
	if _, rest, found := strings.Cut(text, "\n"); found && len(l.data) > tailBytes {
		text = rest
	}
	return strings.ToValidUTF8(text, "\uFFFD")
}

// follow shows the output, in whole characters, until the log is closed.
func (l *stepLog) follow(ctx context.Context, show func(string)) error {
	for offset := int64(0); ; {
		l.mu.Lock()
		data, dropped, closed, changed := l.data, l.dropped, l.closed, l.changed
		l.mu.Unlock()
		if offset < dropped {
			show(fmt.Sprintf("\n[%d bytes of output left out]\n", dropped-offset))
			offset = dropped
		}
		data = data[offset-dropped:]
		if len(data) > maxEventBytes || !closed {
			data = wholeCharacters(data[:min(len(data), maxEventBytes)])
		}
		switch {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case len(data) > 0:
			show(strings.ToValidUTF8(string(data), "\uFFFD"))
			offset += int64(len(data))
			continue
		case closed:
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

func wholeCharacters(data []byte) []byte {
	for cut := 1; cut < utf8.UTFMax && cut <= len(data); cut++ {
		if end := data[len(data)-cut:]; utf8.RuneStart(end[0]) && !utf8.FullRune(end) {
			return data[:len(data)-cut]
		}
	}
	return data
}
