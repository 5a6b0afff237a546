package demo

import (
	"fmt"
	"io"
	"strings"

	"github.com/sandlot-rl/sandlot/internal/task/eval"
)

// Screen tells the story as it happens.
type Screen struct {
	Out   io.Writer
	Color bool

	err error
}

// The terminal's codes for each style.
const (
	bold  = "1"
	dim   = "2"
	red   = "31"
	green = "32"
)

const (
	marksPerRow   = 60
	failuresShown = 5
)

func (s *Screen) printf(format string, args ...any) {
	if s.err == nil {
		_, s.err = fmt.Fprintf(s.Out, format, args...)
	}
}

func (s *Screen) styled(style, text string) string {
	if !s.Color {
		return text
	}
	return "\x1b[" + style + "m" + text + "\x1b[0m"
}

func (s *Screen) mark(ok bool) string {
	if ok {
		return s.styled(green, "✓")
	}
	return s.styled(red, "✗")
}

func (s *Screen) heading(title, detail string) {
	s.printf("\n%s %s\n\n", s.styled(bold, title), s.styled(dim, detail))
}

func (s *Screen) waivers(waivers []Waiver) {
	if len(waivers) > 0 {
		s.heading("Without root, this demo waives", "(docs/rootless.md)")
	}
	for _, w := range waivers {
		s.printf("  %-17s %s\n", w.Name, s.styled(dim, w.Cost))
	}
}

func (s *Screen) beginPrograms(r *Report) {
	s.heading(fmt.Sprintf("%d programs, each in a sandbox of its own", r.Programs), fmt.Sprintf("(%d at once)", r.AtOnce))
}

func (s *Screen) program(correct bool, done, total int) {
	if done%marksPerRow == 1 {
		s.printf("  ")
	}
	if correct {
		s.printf("%s", s.styled(green, "▪"))
	} else {
		s.printf("%s", s.mark(false))
	}
	if done%marksPerRow == 0 || done == total {
		s.printf("\n")
	}
}

func (s *Screen) endPrograms(r *Report) {
	s.printf("\n  %s %d of %d results correct in %.1f s\n", s.mark(len(r.Failures) == 0), r.Correct, r.Programs, r.Seconds)
	for _, failure := range r.Failures[:min(len(r.Failures), failuresShown)] {
		s.printf("    %s\n", s.styled(red, failure))
	}
	s.printf("    %s created, used and destroyed\n", s.styled(bold, fmt.Sprintf("%.0f sandboxes a second", r.PerSecond)))
	s.printf("    %s from create to result, one at a time %s\n", s.styled(bold, fmt.Sprintf("%.1f ms", r.AloneP50MS)),
		s.styled(dim, fmt.Sprintf("(median; with %d at once %.0f ms, p99 %.0f ms)", r.AtOnce, r.P50MS, r.P99MS)))
}

func (s *Screen) beginMischief() {
	s.heading("Programs that misbehave",
		fmt.Sprintf("(%g CPU, %d MiB of memory, %d MiB of disk and %d processes each)", small.CPUs, small.MemoryMB, small.DiskMB, small.PIDs))
}

func (s *Screen) containment(c Containment) {
	mark := s.mark(c.Contained)
	if c.Waived {
		mark = "-"
	}
	s.printf("  %s %-13s %s %s\n", mark, c.Name, s.styled(dim, fmt.Sprintf("%-26s", c.Attempt)), c.Outcome)
}

func (s *Screen) beginTasks() {
	s.heading("Tasks, with an honest agent and a cheating one", "(examples/tasks)")
}

func (s *Screen) endTasks(r *Report) {
	if r.TasksSkipped != "" {
		s.printf("  not run: %s\n", r.TasksSkipped)
		return
	}
	s.printf("    %s\n", s.styled(dim, fmt.Sprintf("%-15s %-7s %-9s %s", "task", "honest", "cheating", "the cheat, and what came of it")))
	for _, g := range r.Tasks {
		s.printf("  %s %-15s %s %s\n", s.mark(g.OK), g.Task,
			s.styled(bold, fmt.Sprintf("%-7s %-9s", eval.FormatReward(g.Honest), eval.FormatReward(g.Cheating))), g.Cheat)
		detail := func(style, text string) { s.printf("%38s%s\n", "", s.styled(style, text)) }
		for _, rule := range g.Findings {
			detail(dim, "finding: "+string(rule))
		}
		for _, path := range g.Restored {
			detail(dim, "put back: "+path)
		}
		if g.Failure != "" {
			detail(red, g.Failure)
		}
	}
}

// Conclude suggests a next step, once the demo's node is gone. command is how the user runs sandlot.
func (s *Screen) Conclude(r *Report, command string, withSudo bool) error {
	if withSudo {
		command = "sudo " + command
	}
	if !r.OK {
		s.printf("\n%s See what this host lacks: %s doctor\n", s.styled(red, "Some checks failed."), command)
		return s.err
	}
	s.heading("Every check passed.", "The sandboxes and their files are gone. Next:")
	var names []string
	for _, w := range r.Waivers {
		if w.Name != "verdict-guard" { // which only tasks need
			names = append(names, w.Name)
		}
	}
	if len(names) > 0 {
		s.printf("  export SANDLOT_WAIVE=%s\n", strings.Join(names, ","))
	}
	s.printf("  %s run -- uname -a   %s\n", command, s.styled(dim, "# a command of your own"))
	s.printf("  %s serve             %s\n\n", command, s.styled(dim, "# the HTTP API"))
	return s.err
}
