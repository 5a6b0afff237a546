package client

import (
	"math/rand/v2"
	"path"
	"strings"
	"testing"

	"github.com/moby/patternmatcher"
	"github.com/moby/patternmatcher/ignorefile"
)

// What the client hides and Docker does not would be missing from an image.
func TestIgnoreListsAgreeWithDockers(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(most int, separator string, choices ...string) string {
		parts := make([]string, 1+random.IntN(most))
		for i := range parts {
			parts[i] = choices[random.IntN(len(choices))]
		}
		return strings.Join(parts, separator)
	}
	hidden := 0
	for range 2000 {
		text := pick(1, "", "", "\uFEFF", "# a\n")
		for range 1 + random.IntN(3) {
			text += pick(1, "", "", "", "!", "/", "./", " ", "! ") +
				pick(3, "/", "a", "b", "*", "**", "*.c", "**.c", "a*", "a**", "?", "[ab]", "[^a]", "a.c", "a+", `\*`, "é") + pick(1, "", "\n", "/\n", " \r\n")
		}
		ours, err := parseIgnoreList(text)
		patterns, _ := ignorefile.ReadAll(strings.NewReader(text))
		theirs, errTheirs := patternmatcher.New(patterns)
		if err != nil || errTheirs != nil {
			t.Fatalf("%q: %v, %v", text, err, errTheirs)
		}
		for range 10 {
			name := pick(4, "/", "a", "b", "ab", "a.c", "abc", "a+", "*", "é")
			want, _ := theirs.MatchesOrParentMatches(name)
			if got := ours.hides(name); got != want {
				t.Fatalf("%q hides %q: %v, want %v", text, name, got, want)
			} else if got {
				hidden++
			}
			for dir := path.Dir(name); !want && dir != "."; dir = path.Dir(dir) {
				if ours.hides(dir) && !ours.mayShowWithin(dir) {
					t.Fatalf("%q passes over %q, and so loses %q", text, dir, name)
				}
			}
		}
	}
	if hidden < 1000 {
		t.Errorf("only %d names were hidden", hidden)
	}
}
