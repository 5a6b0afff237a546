package replay

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/sandlot-rl/sandlot/api"
)

const excerptBytes = 160

// compare returns how two ends of a command differ, or nil.
func compare(recorded, replayed api.Event) *Difference {
	was, is := recorded.Result, replayed.Result
	if was == nil || is == nil {
		if recorded.Error != nil && replayed.Error != nil && recorded.Error.Code == replayed.Error.Code {
			return nil
		}
		return &Difference{Field: "error", Recorded: describeError(recorded.Error), Replayed: describeError(replayed.Error)}
	}
	difference := cmp.Or(
		compareValues("outcome", was.Outcome, is.Outcome),
		compareValues("exit_code", was.ExitCode, is.ExitCode),
		compareOutput("stdout", was.Stdout, is.Stdout),
		compareOutput("stderr", was.Stderr, is.Stderr),
	)
	if difference == nil && !strings.Contains(was.Stdout+was.Stderr, "[secret ") { // a secret had another length
		difference = cmp.Or(compareValues("stdout_bytes", was.StdoutBytes, is.StdoutBytes), compareValues("stderr_bytes", was.StderrBytes, is.StderrBytes))
	}
	switch {
	case difference == nil:
	case was.Blame == api.BlamePlatform:
		difference.Note = "the platform was to blame for the recorded result"
	case is.Blame == api.BlamePlatform:
		difference.Note = "the platform is to blame for the replayed result"
	case difference.Line > 0 && (recorded.Cut || replayed.Cut):
		difference.Note = "long output is kept only as its head and tail, and the line counts in that"
	case difference.Line == 0 && is.Stderr != "" && is.Stderr != was.Stderr:
		difference.Note = "the replay's stderr ends with " + excerpt(is.Stderr, len(is.Stderr))
	}
	return difference
}

func compareValues[T comparable](field string, was, is T) *Difference {
	if was == is {
		return nil
	}
	return &Difference{Field: field, Recorded: fmt.Sprint(was), Replayed: fmt.Sprint(is)}
}

// compareOutput shows the first line that differs.
func compareOutput(field, was, is string) *Difference {
	if was == is {
		return nil
	}
	same := 0
	for same < min(len(was), len(is)) && was[same] == is[same] {
		same++
	}
	lineStart := strings.LastIndexByte(was[:same], '\n') + 1
	show := func(output string) string {
		for line := range strings.Lines(output[lineStart:]) {
			return excerpt(line, same-lineStart)
		}
		return "the end of the output"
	}
	return &Difference{Field: field, Line: strings.Count(was[:same], "\n") + 1, Recorded: show(was), Replayed: show(is)}
}

// excerpt quotes the part of text around an offset.
func excerpt(text string, offset int) string {
	from := max(min(offset-excerptBytes/2, len(text)-excerptBytes), 0)
	to := min(from+excerptBytes, len(text))
	for range utf8.UTFMax - 1 {
		if from > 0 && !utf8.RuneStart(text[from]) {
			from--
		}
		if to < len(text) && !utf8.RuneStart(text[to]) {
			to++
		}
	}
	quoted := strconv.Quote(text[from:to])
	if from > 0 {
		quoted = "..." + quoted
	}
	if to < len(text) {
		quoted += "..."
	}
	return quoted
}

func describeError(failure *api.Error) string {
	if failure == nil {
		return "none"
	}
	return string(failure.Code) + ": " + excerpt(failure.Detail, 0)
}
