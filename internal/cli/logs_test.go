package cli

import (
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/sandlot-rl/sandlot/api"
)

func TestALineOfTheLogStaysOneLine(t *testing.T) {
	line := logLine(api.LogEntry{
		Level: api.LogWarn, Gateway: "g", Node: "n1", Message: "a\nb", Job: "x y=z", Attributes: map[string]string{"error": "\x1b[2J", "empty": ""},
	})
	if _, rest, _ := strings.Cut(line, " "); rest != `WARN  g a\nb node=n1 job="x y=z" error=\x1b[2J` {
		t.Errorf("got %s", line)
	}
}

func TestJSONHasNothingThatATerminalObeys(t *testing.T) {
	var got strings.Builder
	if err := writeJSON(&got, "\x1b[2J\u009b2J\u0080 <£ě"); err != nil || got.String() != `"\u001b[2J\u009b2J\u0080 <£ě"`+"\n" {
		t.Errorf("got %q, %v", &got, err)
	}
}

func TestAMomentIsAnAgeOrATime(t *testing.T) {
	var got time.Time
	for text, want := range map[string]time.Time{
		"2026-03-01":                  time.Date(2026, 3, 1, 0, 0, 0, 0, time.Local),
		"2026-03-01 14:05":            time.Date(2026, 3, 1, 14, 5, 0, 0, time.Local),
		"2026-03-01T14:05:06.5+01:00": time.Date(2026, 3, 1, 13, 5, 6, 5e8, time.UTC),
	} {
		if err := (moment{&got}).Set(text); err != nil || !got.Equal(want) {
			t.Errorf("%s: got %v, %v", text, got, err)
		}
	}
	before := time.Now()
	if err := (moment{&got}).Set("2h"); err != nil || got.Before(before.Add(-2*time.Hour)) || time.Since(got) < 2*time.Hour {
		t.Errorf("2h: got %v, %v", got, err)
	}
	for _, text := range []string{"", "-5m", "90", "yesterday", "2026-13-01"} {
		if (moment{&got}).Set(text) == nil {
			t.Errorf("%q is taken", text)
		}
	}
}

func TestALogLevelHasItsUsualSpellings(t *testing.T) {
	var got slog.Level
	for text, want := range map[string]slog.Level{"WARNING": slog.LevelWarn, "warn": slog.LevelWarn, "Debug": slog.LevelDebug, "ERROR": slog.LevelError} {
		if err := (logLevel{&got}).Set(text); err != nil || got != want {
			t.Errorf("%s: got %v, %v", text, got, err)
		}
	}
}
