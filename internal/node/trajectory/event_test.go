package trajectory

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"io"
	"reflect"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandlot-rl/sandlot/api"
)

func TestEventsAreCutAndEncodedOnCopies(t *testing.T) {
	const half = api.MaxEventOutputBytes / 2
	repeat, most := strings.Repeat, strings.Repeat("x", api.MaxEventInputBytes)
	b64 := func(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }
	result := func(stdout, stderr string) *api.ExecResult { return &api.ExecResult{Stdout: stdout, Stderr: stderr} }
	l := open(t, Options{})
	for name, test := range map[string]struct{ raw, want api.Event }{
		"text": {api.Event{Result: result("é\x00<", "")}, api.Event{Result: result("é\x00<", "")}},
		"one binary stream": {
			api.Event{Result: result("ok", "\xff")},
			api.Event{Result: result(b64("ok"), b64("\xff")), Encoding: api.EncodingBase64},
		},
		"long text stays text": {
			api.Event{Result: result(repeat("€", half), "")},
			api.Event{Result: result(repeat("€", half/3*2), ""), Cut: true},
		},
		"long binary": {
			api.Event{Result: result("", repeat("\x80", half)+"middle"+repeat("\x81", half))},
			api.Event{Result: result("", b64(repeat("\x80", half)+repeat("\x81", half))), Cut: true, Encoding: api.EncodingBase64},
		},
		"whole stdin": {api.Event{Exec: &api.ExecRequest{Stdin: most}}, api.Event{Exec: &api.ExecRequest{Stdin: most}}},
		"long command and binary stdin": {
			api.Event{Exec: &api.ExecRequest{Command: most + "y", Stdin: "\xff"}},
			api.Event{Exec: &api.ExecRequest{Command: most, Stdin: b64("\xff")}, Cut: true, Encoding: api.EncodingBase64},
		},
		"long process": {api.Event{Process: &api.ProcessRequest{Command: most + "y"}}, api.Event{Process: &api.ProcessRequest{Command: most}, Cut: true}},
		"long upload":  {api.Event{Data: &api.WrittenData{Content: most + "y"}}, api.Event{Data: &api.WrittenData{}, Cut: true}},
	} {
		show := func(e api.Event) string { return fmt.Sprint(e.Exec, e.Process, e.Result, e.Data) }
		before := show(test.raw)
		l.Append(name, test.raw)
		got := readAll(t, l, name, 0)[0]
		got.Seq, got.Time = 0, time.Time{}
		if !reflect.DeepEqual(got, test.want) {
			t.Errorf("%s: got cut %t, encoding %q, %.200s", name, got.Cut, got.Encoding, show(got))
		}
		if show(test.raw) != before {
			t.Errorf("%s: the caller's event was changed", name)
		}
	}
}

func TestRecorderHashesAllAndKeepsWhatFits(t *testing.T) {
	for _, size := range []int{0, api.MaxEventInputBytes, api.MaxEventInputBytes + 1} {
		upload := strings.Repeat("x", size)
		recorder := NewRecorder(strings.NewReader(upload))
		passed, err := io.ReadAll(recorder)
		want, wantCut := api.WrittenData{Bytes: int64(size), SHA256: fmt.Sprintf("%x", sha256.Sum256(passed))}, size > api.MaxEventInputBytes
		if !wantCut {
			want.Content = upload
		}
		if data, cut := recorder.Data(); err != nil || string(passed) != upload || !reflect.DeepEqual(*data, want) || cut != wantCut {
			t.Errorf("%d bytes: recorded %d, cut %t, %v", size, data.Bytes, cut, err)
		}
	}
}

func TestRecorderAnswersWhileAReadIsPending(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stalled, writer := io.Pipe()
		defer writer.Close()
		recorder := NewRecorder(io.MultiReader(strings.NewReader("start"), stalled))
		go func() { _, _ = io.ReadAll(recorder) }()
		synctest.Wait()
		if data, _ := recorder.Data(); data.Content != "start" {
			t.Fatalf("recorded %+v", data)
		}
	})
}
