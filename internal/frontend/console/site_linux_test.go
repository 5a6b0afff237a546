package console_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/bench/tempnode"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

// markup would add an element to the page, and set a variable, if it were ever parsed.
const markup = `<img id=planted src=x onerror="planted=1"><script>planted=1</script>`

// site is a real `sandlot serve`.
type site struct {
	*tempnode.Node
	url, key string
}

func TestInABrowser(t *testing.T) {
	testenv.DebianImage(t)
	if !testenv.InOwnNamespaces(t) {
		return
	}
	s, b := startSite(t), startBrowser(t)
	b.run("SigningIn", s.signingIn)
	b.run("Units", units)
	b.run("EmptyStates", s.emptyStates)
	b.run("Sandboxes", s.sandboxes)
	b.run("Trajectory", s.trajectory)
	b.run("Forks", s.forks)
	b.run("Files", s.files)
	b.run("Terminal", s.terminal)
	b.run("Evaluation", s.evaluation)
	b.run("Overview", s.overview)
	b.run("Alerts", s.alerts)
	b.run("LesserKeys", s.lesserKeys)
	b.run("SimulatedCrowd", s.simulatedCrowd)
	b.run("Gateway", s.gateway)
}

func startSite(t *testing.T) *site {
	dir := t.TempDir()
	n, err := tempnode.Start(t.Context(), tempnode.Config{
		Binary: testenv.Binary(t, "sandlot"), DataDir: filepath.Join(dir, "data"), PoolSize: 2, Env: []string{"SANDLOT_RUN_DIR=" + filepath.Join(dir, "run")},
	})
	check(t, err)
	t.Cleanup(func() { check(t, n.Stop()) })
	s := &site{Node: n}
	s.url, s.key = n.Address()
	return s
}

func (s *site) create(b browser, req api.CreateRequest) string {
	b.Helper()
	req.MemoryMB = 128
	box, err := s.Create(b.Context(), req)
	check(b.T, err)
	return box.ID
}

func (s *site) shell(b browser, id, command string) string {
	b.Helper()
	result, err := s.Exec(b.Context(), id, api.ExecRequest{Command: command, Env: map[string]string{"MARKUP": markup}, TimeoutSeconds: 60})
	check(b.T, err)
	return result.Stdout
}

func (b browser) signIn(key string) {
	b.Helper()
	b.eval(`$(".top > button")?.click()`)
	b.want("document.activeElement.id", "key")
	b.enter(key)
	b.see(".top", "Sign out")
}

// seeAsText waits until an element shows the markup.
func (b browser) seeAsText(selector string) {
	b.Helper()
	b.see(selector, markup)
	b.want(`"planted" in globalThis || $("main img, main script, main iframe")`, "null")
}

func units(b browser) {
	source, err := os.ReadFile("testdata/units.js")
	check(b.T, err)
	if failures := b.eval("(async () => {" + string(source) + "\nreturn failures.join(`\\n`)})()"); strings.TrimSpace(failures) != "" {
		b.Error(failures)
	}
}
