package manual_test

import (
	"cmp"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandlot-rl/sandlot/internal/testenv"
)

func TestExamplesWork(t *testing.T) {
	if testing.Short() {
		t.Skip("compiles a program")
	}
	if !testenv.InOwnNamespaces(t) {
		return
	}
	pages := readManual(t)
	examples := examplesOf(pages, "sh", "python", "go")
	needs := needsOf(t, examples)
	goProgram := compileGo(t, examplesOf(pages, "go"))
	s := newStage(t)
	for _, e := range examples {
		t.Run(e.String(), func(t *testing.T) {
			need := needs[e]
			text, config := s.localise(e.text), "config="+s.localise(firstYAML(pages, cmp.Or(need.yamlOf, filepath.Base(e.page))))
			switch {
			case need.startedBy != "":
				s.run(t, need.startedBy, "example="+text, "go_program="+goProgram, "go_example="+e.String(), "config="+yamlAfter(pages, e))
			case e.language == "sh" && need.cannotRun != "":
				s.run(t, "only_parse=yes PATH=/nowhere; set +u; command_not_found_handle() { :; }\n"+text)
			case e.language == "sh":
				env, prelude := []string{config}, sandboxFor(text)
				if need.prop != nil {
					env = append(env, need.prop(t)...)
				}
				if need.setting != "" {
					prelude = readFile(t, "testdata/"+need.setting)
				}
				s.run(t, prelude+need.before+"\n"+text+need.after, env...)
			case e.language == "python" && need.cannotRun != "":
				s.run(t, `"$python" -c 'import ast, sys; ast.parse(sys.argv[1])' "$example"`, "example="+text)
			case e.language == "python":
				s.run(t, aSandbox+need.before+"\n"+`"$python" "$repository/internal/manual/testdata/run.py" "$id" "$example"`, "example="+need.given+"\n"+text, config)
			case need.cannotRun == "":
				s.run(t, need.before+"\n"+`"$go_program" `+e.String(), "go_program="+goProgram, config)
			}
		})
	}
}

const aSandbox = "id=$(sandlot create --image python:3.12)\n"

// sandboxFor makes the sandbox that an example calls $id, unless it makes its own.
func sandboxFor(text string) string {
	if !strings.Contains(text, "$id") || strings.Contains(text, "id=$(") {
		return ""
	}
	return aSandbox
}

func firstYAML(pages []page, name string) string {
	for _, e := range examplesOf(pages, "yaml") {
		if filepath.Base(e.page) == name {
			return e.text
		}
	}
	return ""
}

func yamlAfter(pages []page, e example) string {
	for _, next := range examplesOf(pages, "yaml") {
		if next.page == e.page && next.line > e.line {
			return next.text
		}
	}
	return ""
}

func needsOf(t *testing.T, examples []example) map[example]need {
	needs := map[example]need{}
	for _, n := range allNeeds {
		matches := 0
		for _, e := range examples {
			if filepath.Base(e.page) == n.page && strings.Contains(e.text, n.having) {
				needs[e] = n
				matches++
			}
		}
		if matches == 0 {
			t.Errorf("%s has no example with %q", n.page, n.having)
		}
	}
	return needs
}
