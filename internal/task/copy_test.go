package task

import (
	"bytes"
	"errors"
	"os"
	"testing"

	"github.com/sandlot-rl/sandlot/api"
	it "github.com/sandlot-rl/sandlot/internal/image/imagetest"
)

func TestACopyIsWholeOrLeavesNothing(t *testing.T) {
	from, errFrom := Open(t.TempDir())
	to, errTo := Open(t.TempDir())
	draft, err := from.Read(bytes.NewReader(it.Tar(t,
		it.File("task.toml", fullSpec), it.File("instruction.md", "Wait."), it.File("environment/Dockerfile", "FROM host"),
		it.File("tests/test.sh", "true"), it.File("solution/solve.sh", "sleep 1"),
	)), "red", api.TaskOptions{})
	if err := errors.Join(errFrom, errTo, err); err != nil {
		t.Fatal(err)
	}
	var sent, again bytes.Buffer
	id := draft.Record.ID
	if err := errors.Join(from.Commit(draft), from.Send(draft.Record, &sent)); err != nil {
		t.Fatal(err)
	}
	const endMarkerBytes = 1024
	for size := 0; size < sent.Len()-endMarkerBytes; size += 256 {
		if _, err := to.Receive(id, bytes.NewReader(sent.Bytes()[:size])); api.CodeOf(err) != api.CodeUnavailable {
			t.Errorf("the first %d bytes give %v", size, err)
		}
	}
	if _, err := to.Receive("../"+id, bytes.NewReader(sent.Bytes())); err == nil {
		t.Error("it took another task than was asked for")
	}
	if left, err := os.ReadDir(to.dir); len(left) > 0 || err != nil {
		t.Fatalf("%v is left; %v", left, err)
	}
	if draft, err = to.Receive(id, bytes.NewReader(sent.Bytes())); err != nil {
		t.Fatal(err)
	}
	if err := errors.Join(to.Commit(draft), to.Send(draft.Record, &again)); err != nil || !bytes.Equal(again.Bytes(), sent.Bytes()) {
		t.Errorf("the copy differs; %v", err)
	}
}
