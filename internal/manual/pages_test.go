// Package manual_test checks the README and docs/: their links lead somewhere, and their examples work.
package manual_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const root = "../.."

// page is a Markdown file, with its code blocks apart from the rest.
type page struct {
	name     string
	prose    string
	examples []example
}

type example struct {
	page, language, text string
	line                 int
}

func (e example) String() string { return fmt.Sprintf("%s:%d", filepath.Base(e.page), e.line) }

func readManual(t *testing.T) (pages []page) {
	docs, err := filepath.Glob(filepath.Join(root, "docs/*.md"))
	if err != nil || len(docs) == 0 {
		t.Fatalf("found %q: %v", docs, err)
	}
	for _, name := range append(docs, filepath.Join(root, "README.md")) {
		pages = append(pages, readPage(t, name))
	}
	return pages
}

func readPage(t *testing.T, name string) page {
	p := page{name: name}
	var open *example
	for i, line := range slices.Collect(strings.Lines(readFile(t, name))) {
		language, fence := strings.CutPrefix(strings.TrimSpace(line), "```")
		switch {
		case fence && open == nil:
			open = &example{page: name, language: language, line: i + 1}
		case fence:
			p.examples, open = append(p.examples, *open), nil
		case open != nil:
			open.text += line
		default:
			p.prose += line
		}
	}
	if open != nil {
		t.Errorf("%v has no end", open)
	}
	return p
}

func examplesOf(pages []page, languages ...string) (found []example) {
	for _, p := range pages {
		for _, e := range p.examples {
			if slices.Contains(languages, e.language) {
				found = append(found, e)
			}
		}
	}
	return found
}

var (
	link        = regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]+))?\)`)
	heading     = regexp.MustCompile(`(?m)^#+ (.*)$`)
	punctuation = regexp.MustCompile(`[^\w -]`)
	codeSpan    = regexp.MustCompile("`[^`\n]*`")
)

func (p page) anchors() (anchors []string) {
	for _, match := range heading.FindAllStringSubmatch(p.prose, -1) {
		anchors = append(anchors, strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-"))
	}
	return anchors
}

func TestLinksLeadToEveryPageAndNowhereElse(t *testing.T) {
	pages, linked := readManual(t), map[string]bool{filepath.Join(root, "README.md"): true}
	for _, p := range pages {
		for _, match := range link.FindAllStringSubmatch(codeSpan.ReplaceAllString(p.prose, ""), -1) {
			target, anchor := p.name, match[2]
			if match[1] != "" {
				target = filepath.Join(filepath.Dir(p.name), match[1])
				linked[target] = true
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s: %v", p.name, err)
			} else if anchor != "" && !slices.Contains(readPage(t, target).anchors(), anchor) {
				t.Errorf("%s: %s has no heading %q", p.name, target, anchor)
			}
		}
	}
	for _, p := range pages {
		if !linked[p.name] {
			t.Errorf("no page leads to %s", p.name)
		}
	}
}

func readFile(t *testing.T, name string) string {
	t.Helper()
	data, err := os.ReadFile(name)
	check(t, err)
	return string(data)
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
