package trajectory

import (
	"bufio"
	"bytes"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/sandlot-rl/sandlot/api"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestAcknowledgedEventsSurviveAKill(t *testing.T) {
	const dirVariable, budget = "SANDLOT_TEST_TRAJECTORY_DIR", 16 << 20
	if dir := os.Getenv(dirVariable); dir != "" {
		l := open(t, Options{Dir: dir, MaxTotalBytes: budget})
		for range 5000 {
			l.Append("a", note(strings.Repeat("x", 200)))
			fmt.Println("appended")
		}
		select {}
	}
	dir, acknowledged := t.TempDir(), 0
	for range 3 {
		writer := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
		writer.Env = append(os.Environ(), dirVariable+"="+dir)
		out, err := writer.StdoutPipe()
		must(t, err)
		must(t, writer.Start())
		for lines, n := bufio.NewScanner(out), 1; lines.Scan(); n++ {
			if acknowledged++; n == 1500 {
				must(t, writer.Process.Kill())
			}
		}
		if writer.Wait() == nil {
			t.Fatal("the writer was not killed")
		}
	}
	events := readAll(t, open(t, Options{Dir: dir, MaxTotalBytes: budget}), "a", 0)
	if n := len(events); n < acknowledged || events[n-1].Seq != int64(n) {
		t.Fatalf("%d events of %d acknowledged", n, acknowledged)
	}
}

func TestATornTailIsDroppedAtAnyLength(t *testing.T) {
	l := open(t, Options{})
	l.Append("a", created)
	sound := l.Bytes()
	l.Append("a", destroyed)
	must(t, l.Close())
	path := l.path(l.activeSegment())
	whole, err := os.ReadFile(path)
	must(t, err)
	for length := sound; length < int64(len(whole)); length += 7 {
		must(t, os.WriteFile(path, whole[:length], 0o600))
		l = open(t, l.options)
		l.Append("a", api.Event{Type: api.EventAdopted})
		wantEvents(t, l, "a", "1:created 2:adopted")
		must(t, l.Close())
	}
}

func TestAPowerCutWhileStartingASegment(t *testing.T) {
	for segment, want := range []string{"1:created 2:destroyed", "1:created 2:signalled 3:destroyed"} {
		l := open(t, Options{})
		appendAll(l, "a", created, note(strings.Repeat("x", maxReplayBytes)))
		must(t, l.Close())
		paths, _ := segmentFiles(t, l)
		info, err := os.Stat(paths[segment])
		must(t, err)
		must(t, os.Truncate(paths[segment], info.Size()-1))
		l = open(t, l.options)
		l.Append("a", destroyed)
		wantEvents(t, l, "a", want)
	}
}

func TestANewerFormatIsRefusedUntouched(t *testing.T) {
	dir := t.TempDir()
	newer := le.AppendUint32([]byte(magic), formatVersion+1)
	must(t, os.WriteFile(segmentPath(dir, 0), newer, 0o600))
	_, err := Open(Options{Dir: dir})
	if after, _ := os.ReadFile(segmentPath(dir, 0)); err == nil || !strings.Contains(err.Error(), "newer release") || !bytes.Equal(after, newer) {
		t.Fatalf("got %v, and the file holds %q", err, after)
	}
}

func TestFailedWritesAreCountedAndLeaveAGap(t *testing.T) {
	var logged bytes.Buffer
	l := open(t, Options{Logger: slog.New(slog.NewTextHandler(&logged, nil))})
	l.Append("a", created)
	l.Append("b", created)
	unwritable, err := os.Open(l.path(l.activeSegment()))
	must(t, err)
	defer unwritable.Close()
	swap := func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.active, unwritable = unwritable, l.active
	}
	swap()
	l.Append("a", note(""))
	l.Append("b", destroyed)
	swap()
	l.Append("a", destroyed)
	wantEvents(t, l, "a", "1:created 3:destroyed")
	wantEvents(t, l, "b", "1:created")
	must(t, l.Close())
	if l.Dropped() != 2 || len(l.Unfinished()) != 0 || strings.Count(logged.String(), "\n") != 1 {
		t.Fatalf("dropped %d, unfinished %v, logged %q", l.Dropped(), l.Unfinished(), &logged)
	}
}

func FuzzParse(f *testing.F) {
	const position = 1000
	frame, _ := newFrame("a", created, nil)
	(&record{id: "a", position: position, size: int64(len(frame)), before: chain{seq: 2, last: 40}}).seal(frame)
	f.Add(frame)
	_, header := encodeHeader(position, []indexEntry{{1, 40}}, map[string]chain{"a": {first: 40}})
	f.Add(header)
	f.Fuzz(func(t *testing.T, data []byte) {
		// Correct checksums let the fuzzer reach what lies behind them.
		asRecord, asHeader := bytes.Clone(data), bytes.Clone(data)
		if r, err := parseHead(data, position); err == nil && r.size <= int64(len(data)) {
			le.PutUint32(asRecord, checksum(data[:r.size], position))
			if r.before.last >= position || r.before.anchor >= position {
				t.Fatalf("%+v points forwards", r)
			}
		}
		if e, err := parseEvent(asRecord, position, nil); err == nil {
			if _, err := parseEvent(asRecord, position+1, nil); err == nil || e.Seq < 1 {
				t.Fatalf("%+v has no seq, or is valid in another place", e)
			}
		}
		if h, err := parseHeader(data); err == nil && h.size <= int64(len(data)) {
			le.PutUint32(asHeader[atHeaderChecksum:], headerChecksum(data[:h.size]))
		}
		if h, live, err := parseLive(asHeader); err == nil && int64(len(live))*chainBytes > h.size {
			t.Fatalf("%d chains in %d bytes", len(live), h.size)
		}
	})
}
