package grader

import (
	"slices"
	"strings"

	"github.com/sandlot-rl/sandlot/internal/pattern"
)

var (
	answerTag = pattern.Lazy(`(?i)</?answer>`)
	// A fence starts its line, unless it names Python.
	openingFence = pattern.Lazy("(?i)^(?:[ \t]*(`{3,}) *([\\w+#-]*)|.*?(`{3,})(py|python3?))\\s*$")
)

// untagged returns what the last <answer> tag holds, with its whitespace, or else the whole response.
func untagged(response string) string {
	answer, start := response, -1
	for _, tag := range answerTag().FindAllStringIndex(response, -1) {
		switch closing := response[tag[0]+1] == '/'; {
		case closing && start >= 0:
			answer, start = response[start:tag[0]], -1
		case closing, tag[0] > 0 && strings.ContainsRune("\"'`", rune(response[tag[0]-1])): // only mentioned
		default:
			start = tag[1]
		}
	}
	if start >= 0 && len(answer) == len(response) {
		return response[start:]
	}
	return answer
}

type block struct {
	fence, indent, language string
	code                    strings.Builder
}

// fencedBlocks returns the blocks of Python in text, or else its other blocks, or else the text.
func fencedBlocks(text string) []string {
	var python, others []string
	var open *block
	closeBlock := func() {
		if code := open.code.String(); strings.TrimSpace(code) == "" {
			open = nil
		} else if slices.Contains([]string{"", "py", "python", "python3"}, strings.ToLower(open.language)) {
			python, open = append(python, code), nil
		} else {
			others, open = append(others, code), nil
		}
	}
	// Text that starts as code may continue a fence that the prompt opened.
	first := firstStatement(text)
	unfenced := (len(indentOf(first)) > 1 || strings.HasPrefix(first, "\t") || declaration().MatchString(first)) && opening(first) == nil
	if unfenced {
		open = &block{fence: "```"}
	}
	for line := range strings.Lines(text) {
		switch {
		case open == nil:
			open, unfenced = opening(line), false
		case open.isClosedBy(line):
			open.code.WriteString(strings.TrimPrefix(strings.TrimRight(line, "` \t\n"), open.indent))
			closeBlock()
		case unfenced && indentOf(line) == "" && opening(line) != nil:
			closeBlock()
			open, unfenced = opening(line), false
		default:
			open.code.WriteString(strings.TrimPrefix(line, open.indent))
		}
	}
	if open != nil {
		closeBlock()
	}
	switch {
	case python != nil:
		return python
	case others != nil:
		return others
	}
	return []string{text}
}

func opening(line string) *block {
	if !strings.Contains(line, "```") {
		return nil
	}
	match := openingFence().FindStringSubmatch(line)
	switch {
	case match == nil:
		return nil
	case match[1] == "":
		return &block{fence: match[3], language: match[4]}
	}
	return &block{fence: match[1], indent: indentOf(line), language: match[2]}
}

// isClosedBy takes a fence at the end of a line of code too, but not one that is indented as in a docstring.
func (b *block) isClosedBy(line string) bool {
	code, closes := strings.CutSuffix(strings.TrimSpace(line), b.fence)
	if code = strings.TrimRight(code, "`"); code == "" {
		return closes && len(indentOf(line)) < len(b.indent)+4
	}
	return closes && !strings.ContainsAny(code, "`#")
}
