package trajectory

import (
	"strings"
	"testing"
)

func FuzzHiddenTextIsRevealedExactly(f *testing.F) {
	for _, text := range []string{"", "hunter2", "hunter22hunter2", "\x00", "\x00A\x00", "a\x00hunter2\x00\x00"} {
		f.Add(text)
	}
	r := NewRedactor(map[string]string{"A": "hunter2", "B": "hunter22"})
	f.Fuzz(func(t *testing.T, text string) {
		if hidden := r.Hide(text); strings.Contains(hidden, "hunter2") || r.Reveal(hidden) != text {
			t.Errorf("%q is hidden as %q, and revealed as %q", text, hidden, r.Reveal(hidden))
		}
	})
}
