package internal_test

import (
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/sandlot-rl/sandlot/internal/testenv"
)

const module = "github.com/sandlot-rl/sandlot/"

// mayImport lists, for each tree of packages, the trees of this module that its source may import
// beside its own, internal/duration, internal/pattern and internal/version. The longest match decides. Tests, and packages that serve only them, are free.
var mayImport = map[string][]string{
	"internal/control/forecast": {},
	"internal/bench/standin":    {"api", "internal/control/link", "internal/service"},
	"internal/control/link":     {"api", "client", "internal/catalog", "internal/durable", "internal/frontend/rest", "internal/security/access", "internal/service"},
	"internal/control/kube":     {"api", "internal/control", "internal/security/access"},
	"internal/control/gateway":  {"api", "client", "internal/catalog", "internal/control", "internal/security/access", "internal/service"},

	"api":                 {},
	"client":              {"api", "internal/signing"},
	"env":                 {"api", "client", "internal/env", "internal/jsonl", "internal/pyjson", "internal/suggest", "internal/task/taskdir"},
	"internal/env":        {"api", "client", "internal/pyjson", "internal/service/relay", "internal/suggest"},
	"internal/catalog":    {"api", "internal/durable"},
	"internal/durable":    {},
	"internal/duration":   {},
	"internal/fair":       {},
	"internal/control":    {"api", "internal/fair"},
	"internal/jsonl":      {"api"},
	"internal/narrate":    {"api"},
	"internal/observe":    {"api"},
	"internal/pyjson":     {"internal/suggest"},
	"internal/pattern":    {},
	"internal/signing":    {},
	"internal/suggest":    {},
	"internal/thread":     {},
	"internal/version":    {},
	"deploy":              {},
	"examples":            {"api", "client", "env"},
	"cmd/sandlot":         {"internal/cli"},
	"cmd/sandlot-guest":   {"internal/guest", "internal/image/lazy/relay"},
	"internal/spawn":      {},
	"internal/userns":     {"api"},
	"internal/guest/wire": {"api"},
	"internal/guest":      {"api", "internal/spawn"},
	"internal/service":    {"api"},
	"internal/security":   {"api", "internal/durable", "internal/service", "internal/signing"},
	"internal/seal":       {"api"},
	"internal/snapshot":   {"api", "internal/durable", "internal/image", "internal/runtime/native/disk", "internal/seal"},
	"internal/image":      {"api", "internal/catalog", "internal/durable", "internal/thread", "internal/userns"},
	"internal/runtime":    {"api", "internal/durable", "internal/guest/wire", "internal/image/delta", "internal/security/egress", "internal/spawn", "internal/userns"},
	"internal/task":       {"api", "internal/durable", "internal/image/delta", "internal/service", "internal/suggest"},
	"internal/task/eval":  {"api", "client", "env", "internal/jsonl", "internal/narrate", "internal/service", "internal/task"},
	"internal/node":       {"api", "internal/catalog", "internal/durable", "internal/control/link", "internal/fair", "internal/task", "internal/guest/wire", "internal/image", "internal/runtime", "internal/seal", "internal/security", "internal/service", "internal/snapshot", "internal/userns"},
	"internal/frontend":   {"api", "internal/narrate", "internal/security/access", "internal/service"},
	"internal/bench":      {"api", "client", "deploy", "env", "internal/jsonl", "internal/runtime/docker", "internal/thread"},
	"internal/demo":       {"api", "client", "examples/tasks", "internal/task/eval", "internal/task/taskdir"},
	"internal/cli":        {"api", "client", "deploy", "env", "internal/bench", "internal/control", "internal/demo", "internal/env", "internal/frontend", "internal/image/fetch", "internal/jsonl", "internal/pyjson", "internal/node", "internal/runtime", "internal/security", "internal/service", "internal/suggest", "internal/task/eval", "internal/task/taskdir", "internal/userns"},
}

// lean trees may import no other module but x/sys: they are in every sandbox, or in users' programs.
var lean = []string{"api", "client", "internal/duration", "internal/guest", "internal/image/lazy/relay", "internal/pattern", "internal/signing", "internal/spawn", "cmd/sandlot-guest"}

// observed trees may also import internal/observe.
var observed = []string{"internal/cli", "internal/control/gateway", "internal/control/link", "internal/frontend", "internal/node"}

func within(path string, trees ...string) bool {
	return slices.ContainsFunc(trees, func(tree string) bool { return path == tree || strings.HasPrefix(path, tree+"/") })
}

func TestImportBoundaries(t *testing.T) {
	checked := 0
	err := filepath.WalkDir("..", func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if name := entry.Name(); entry.IsDir() && path != ".." && (name[0] == '.' || strings.HasSuffix(name, "test") || name == "testenv") {
			return fs.SkipDir
		}
		if !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return nil
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.ImportsOnly)
		if err != nil {
			return err
		}
		pkg, tree := filepath.Dir(strings.TrimPrefix(path, "../")), ""
		for candidate := range mayImport {
			if within(pkg, candidate) && len(candidate) > len(tree) {
				tree = candidate
			}
		}
		for _, spec := range file.Imports {
			checked++
			imported, _ := strconv.Unquote(spec.Path.Value)
			own, inModule := strings.CutPrefix(imported, module)
			outside := !inModule && strings.Contains(strings.Split(imported, "/")[0], ".") && !within(imported, "golang.org/x/sys")
			if inModule && !within(own, tree, "internal/duration", "internal/pattern", "internal/version") && (!within(own, "internal/observe") || !within(pkg, observed...)) && !within(own, mayImport[tree]...) || outside && within(pkg, lean...) {
				t.Errorf("%s may not import %s", path, imported)
			}
		}
		return nil
	})
	if err != nil || checked == 0 {
		t.Fatalf("checked %d imports: %v", checked, err)
	}
}

// A guest that links libc cannot start in a sandbox, and a plain `go build` has cgo on. Crypto would slow every sandbox's start.
func TestTheGuestNeedsNeitherLibcNorCrypto(t *testing.T) {
	list := exec.Command(testenv.Program(t, "go"), "list", "-deps", "../cmd/sandlot-guest")
	list.Env = append(os.Environ(), "CGO_ENABLED=1", "GOOS=linux")
	out, err := list.Output()
	if deps := strings.Fields(string(out)); err != nil || !slices.Contains(deps, "runtime") || slices.Contains(deps, "runtime/cgo") || slices.Contains(deps, "crypto") {
		t.Fatalf("the guest depends on %q; %v", deps, err)
	}
}
