package manual_test

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandlot-rl/sandlot/internal/testenv"
)

// compileGo makes one program of all the examples, which runs the one that its argument names.
func compileGo(t *testing.T, examples []example) string {
	var source strings.Builder
	source.WriteString(readFile(t, "testdata/main.go.txt"))
	for _, e := range examples {
		fmt.Fprintf(&source, "func init() { examples[%q] = func() {\n%s} }\n", e.String(), checkingErrors(t, e))
	}
	dir := t.TempDir()
	file, program := filepath.Join(dir, "main.go"), filepath.Join(dir, "examples")
	check(t, os.WriteFile(file, []byte(source.String()), 0o600))
	if out, err := exec.Command(testenv.Program(t, "go"), "build", "-trimpath", "-ldflags=-s -w", "-o", program, file).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return program
}

// checkingErrors adds what the manual leaves out for brevity: a look at each error, and a use of each variable.
func checkingErrors(t *testing.T, e example) string {
	source := "package p; func _() {\n" + e.text + "}"
	file, err := parser.ParseFile(token.NewFileSet(), e.String(), source, 0)
	check(t, err)
	var body strings.Builder
	for _, statement := range file.Decls[0].(*ast.FuncDecl).Body.List {
		fmt.Fprintf(&body, "//line %s\n%s\n", e, source[statement.Pos()-1:statement.End()-1])
		assignment, ok := statement.(*ast.AssignStmt)
		if !ok {
			continue
		}
		for _, target := range assignment.Lhs {
			switch name := fmt.Sprint(target); name {
			case "_":
			case "err":
				body.WriteString("check(err)\n")
			default:
				fmt.Fprintf(&body, "_ = %s\n", name)
			}
		}
	}
	return body.String()
}
