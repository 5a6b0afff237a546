package cli

import "testing"

func TestParseLocation(t *testing.T) {
	for arg, want := range map[string]location{
		"abc:/tmp/a:b": {"abc", "/tmp/a:b"},
		"abc:":         {"abc", "."},
		"./abc:x":      {"", "./abc:x"},
		"/tmp/a:b":     {"", "/tmp/a:b"},
		":x":           {"", ":x"},
		"-":            {"", "-"},
	} {
		if got := parseLocation(arg); got != want {
			t.Errorf("%q: got %q, want %q", arg, got, want)
		}
	}
}
