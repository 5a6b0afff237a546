// Package narrate puts a command's result into words for a model.
package narrate

import (
	"fmt"
	"strings"

	"github.com/sandlot-rl/sandlot/api"
)

// Command returns a command's output, and then its notes in brackets. It is never empty.
func Command(ran *api.ExecResult) string {
	text := Output(ran.Stdout, ran.StdoutBytes)
	if stderr := Output(ran.Stderr, ran.StderrBytes); stderr != "" {
		text = endLine(text) + stderr
	}
	for _, note := range Notes(ran) {
		text = WithNote(text, note)
	}
	if text == "" {
		return "[exit status 0]"
	}
	return text
}

// Output makes text of a stream of total bytes, of which the node has kept a head and a tail of one length.
func Output(kept string, total int64) string {
	cut := total - int64(len(kept))
	if cut <= 0 {
		return Text(kept)
	}
	middle := len(kept) - len(kept)/2
	return WithNote(Text(kept[:middle]), fmt.Sprintf("%d of %d bytes were cut here", cut, total)) + "\n" + Text(kept[middle:])
}

// Notes says what is remarkable about a command's end.
func Notes(ran *api.ExecResult) (notes []string) {
	if ran.Outcome != api.OutcomeExited {
		notes = append(notes, strings.ReplaceAll(string(ran.Outcome), "_", " "))
	}
	if ran.Outcome == api.OutcomeSignaled || ran.Outcome == api.OutcomeExited && ran.ExitCode != 0 {
		notes = append(notes, fmt.Sprintf("exit status %d", ran.ExitCode))
	}
	if ran.Memory != nil {
		notes = append(notes, fmt.Sprintf("a process was killed for lack of memory; the sandbox's limit is %d MiB", ran.Memory.LimitBytes>>20))
	}
	if ran.Shell != nil && ran.Shell.Restarted {
		notes = append(notes, "this ran in a new shell, without the directory and variables of the last")
	}
	if ran.Shell != nil && ran.Shell.Ended {
		notes = append(notes, "the shell has ended, and the next command gets a new one")
	}
	if err := ran.Disturbance(); err != nil {
		notes = append(notes, "the platform is to blame, not the command: "+err.Error())
	}
	return notes
}

// Text replaces what is not UTF-8.
func Text(bytes string) string { return strings.ToValidUTF8(bytes, "\uFFFD") }

// WithNote adds a note, in brackets and on a line of its own.
func WithNote(text, note string) string { return endLine(text) + "[" + note + "]" }

func endLine(text string) string {
	if text == "" || strings.HasSuffix(text, "\n") {
		return text
	}
	return text + "\n"
}
