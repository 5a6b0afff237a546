package guest

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/guest/wire"
)

func TestCappedKeepsTheHeadAndTailHoweverTheBytesArrive(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 5000 {
		all := make([]byte, random.IntN(60))
		for i := range all {
			all[i] = byte(i)
		}
		limit := random.IntN(40)
		c := capped{limit: int64(limit)}
		var got []byte
		for rest := all; len(rest) > 0; {
			n := 1 + random.IntN(len(rest))
			got, rest = append(got, c.add(rest[:n])...), rest[n:]
		}
		want := all
		if limit > 0 && len(all) > limit {
			want = slices.Concat(all[:limit-limit/2], all[len(all)-limit/2:])
		}
		if got = append(got, c.tail()...); !bytes.Equal(got, want) || c.total != int64(len(all)) {
			t.Fatalf("%d bytes under a limit of %d: got %v, counted %d", len(all), limit, got, c.total)
		}
	}
}

const (
	testPasswd = "# comment\nroot:x:0:0:root:/root:/bin/sh\r\n\n dev:x:1000:100:Dev:/home/dev:/bin/sh\n4294967296:x:0:0::/:\nhuge:x:4294967296:1::/:\nshort:x:5:6"
	testGroup  = "root:x:0:\nusers:x:100:dev\nsudo:x:27:other,dev\r\ndevs:x:28:developer\nbad:x:-1:dev"
)

func TestParseUser(t *testing.T) {
	for spec, want := range map[string]string{
		"": "{0 0 [0] root /root}", "root": "{0 0 [0] root /root}", "dev": "{1000 100 [100 27] dev /home/dev}", "1000": "{1000 100 [100 27] dev /home/dev}",
		"dev:sudo": "{1000 27 [27] dev /home/dev}", "dev:": "{1000 100 [100 27] dev /home/dev}", "7": "{7 0 [0]  /}", "7:8": "{7 8 [8]  /}",
		":users": "{0 100 [100] root /root}", "short": "{5 6 [6] short /}",
		"nobody": "", "dev:none": "", "-1": "", "+0": "", "262144": "", "4294967296": "", "huge": "", "0:4294967296": "", "dev:bad": "",
	} {
		u, err := parseUser(spec, testPasswd, testGroup)
		if want == "" && api.CodeOf(err) != api.CodeUserNotFound || want != "" && (err != nil || fmt.Sprint(*u) != want) {
			t.Errorf("%q: got %v, %v; want %s", spec, u, err, want)
		}
	}
}

func FuzzParseUser(f *testing.F) {
	f.Add("dev:sudo", testPasswd, testGroup)
	f.Add("1000", testPasswd, testGroup)
	f.Fuzz(func(t *testing.T, spec, passwd, group string) {
		u, err := parseUser(spec, passwd, group)
		if err != nil {
			return
		}
		name, _, _ := strings.Cut(spec, ":")
		if id, numeric := parseID(name); numeric && u.uid != id {
			t.Fatalf("%q became user %d", spec, u.uid)
		}
		if len(u.groups) == 0 || max(u.uid, u.gid, slices.Max(u.groups)) > api.MaxID || u.home[0] != '/' {
			t.Fatalf("got %+v", u)
		}
	})
}

func TestOverrideEnv(t *testing.T) {
	if got := overrideEnv([]string{"A=1", "AB=2", "C=3"}, []string{"A=", "D=x=y", "D=z"}); fmt.Sprint(got) != "[A= AB=2 C=3 D=z]" {
		t.Errorf("got %q", got)
	}
}

func TestAnEndedProcessDoesNotGiveWayBeforeItsFirstReader(t *testing.T) {
	var table commandTable
	start := func(id string) (*command, error) {
		cmd, _, err := table.add(&wire.Exec{ID: id, Key: id, Background: true, WholeOutput: true})
		return cmd, err
	}
	for i := range api.MaxProcesses {
		cmd, err := start(fmt.Sprint(i))
		if err != nil {
			t.Fatal(err)
		}
		table.finish(cmd, new(wire.Exit), nil)
	}
	if _, err := start("refused"); api.CodeOf(err) != api.CodeTooManyOperations {
		t.Errorf("with every output unread: %v", err)
	}
	table.find("1").log.awaited = false
	table.find("2").startedAt = table.find("2").startedAt.Add(-firstReaderWait)
	for _, leaving := range []string{"1", "2"} {
		if _, err := start("after " + leaving); err != nil || table.find(leaving) != nil || table.find("0") == nil {
			t.Errorf("process %s alone should have given way: %v", leaving, err)
		}
	}
}
