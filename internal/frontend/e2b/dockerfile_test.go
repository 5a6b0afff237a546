package e2b

import (
	"strings"
	"testing"

	"github.com/moby/buildkit/frontend/dockerfile/parser"
)

// FuzzStepsStayText checks that no argument adds an instruction, or swallows the next.
func FuzzStepsStayText(f *testing.F) {
	for _, kind := range []string{"RUN", "ENV", "WORKDIR", "USER"} {
		for _, text := range []string{"a", "a\nFROM b", `a\`, "<<END", `a" b='`, "a\r"} {
			f.Add(kind, text, "")
			f.Add(kind, "a", text)
		}
	}
	f.Fuzz(func(t *testing.T, kind, first, second string) {
		s := step{Type: kind, Args: []string{first}}
		if second != "" {
			s.Args = append(s.Args, second)
		}
		p := &planner{recipe: recipe{User: defaultUser}, vars: map[string]string{}, upload: func(string) *upload { return nil }}
		if p.from("image", false); p.addSteps([]step{s}, "image") != nil {
			return
		}
		lines := p.last().lines
		parsed, err := parser.Parse(strings.NewReader(strings.Join(lines, "\n")))
		if err != nil || len(parsed.AST.Children) != len(lines) {
			t.Fatalf("%q is not one instruction a line: %v", lines, err)
		}
	})
}
