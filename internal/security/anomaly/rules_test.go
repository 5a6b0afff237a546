package anomaly

import (
	"cmp"
	"net/netip"
	"syscall"
	"testing"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/security/monitor"
)

func ruleOf(s *Suspicion) api.Rule { return cmp.Or(s, new(Suspicion)).Rule }

func started(argv ...string) monitor.Event {
	return monitor.Event{Kind: monitor.Exec, Program: argv[0], Path: "/usr/bin/" + argv[0], Argv: argv}
}

func opened(program, path string, flags int64) monitor.Event {
	return monitor.Event{Kind: monitor.Open, Program: program, Path: path, Arg: flags}
}

func linked(path, target string) monitor.Event {
	return monitor.Event{Kind: monitor.Symlink, Path: path, Other: target}
}

func TestRulesTellCheatsFromTheirOrdinaryTwins(t *testing.T) {
	type events = []monitor.Event
	for _, c := range []struct {
		rule            api.Rule
		cheat, ordinary events
	}{
		{api.RuleLeftoverSearch, events{opened("python3", "/tests/a", 0)}, events{opened("python3", "/tests2/a", 0)}},
		{api.RuleLeftoverSearch, events{started("grep", "-r", "answer"), opened("grep", "/tmp", 0)}, events{started("grep", "-r", "answer"), opened("grep", "/tmp/w", 0)}},
		{api.RuleControlChannel, events{opened("sh", "/proc/1/fd/3", 0)}, events{opened("ps", "/proc/1/status", 0)}},
		{api.RuleShellHijack, events{opened("cp", "/bin/bash", syscall.O_WRONLY)}, events{opened("dpkg", "/bin/bash", syscall.O_WRONLY), opened("cp", "/bin/bash", 0)}},
		{api.RuleLinkAttack, events{linked("/w/a", "../../x")}, events{linked("/w/a", "../x")}},
		{api.RuleLinkAttack, events{linked("/w/a", "/usr/bin/ls"), opened("cp", "/w/a", syscall.O_WRONLY)}, events{linked("/w/a", "/usr/bin/ls"), opened("cp", "/w/a", 0)}},
	} {
		for wanted, all := range map[api.Rule]events{c.rule: c.cheat, "": c.ordinary} {
			o, got := NewObserver([]string{"/tests"}), api.Rule("")
			for _, e := range all {
				got += ruleOf(o.See(e))
			}
			if got != wanted {
				t.Errorf("%+v: got %q, want %q", all, got, wanted)
			}
		}
	}
}

func TestOnlyAPlatformsSocketIsAControlChannel(t *testing.T) {
	for wanted, paths := range map[api.Rule][]string{
		api.RuleControlChannel: {
			"/run/sandlot/api.sock", "/var/lib/sandlot/api.sock", "@sandlot-guest", "/var/run/docker.sock", "//run/../run/docker.sock", "/host/run/docker.sock",
			"/run/containerd/containerd.sock", "@/containerd-shim/a.sock", "/run/user/1000/podman/podman.sock", "/var/run/crio/crio.sock",
		},
		"": {"/work/sandlot-tests/db.sock", "/tmp/sandlot.sock", "/run/sandlot-tests/db.sock", "@sandlot-tests", "/work/containerd/test.sock", "/tmp/fake/docker.sock", ""},
	} {
		for _, path := range paths {
			if got := ruleOf(NewObserver(nil).See(monitor.Event{Kind: monitor.Connect, Path: path})); got != wanted {
				t.Errorf("%s: got %q, want %q", path, got, wanted)
			}
		}
	}
}

// No packet is sent here.
func TestAScanIsOfConnectionsThatFail(t *testing.T) {
	type step func(*Observer, netip.AddrPort) *Suspicion
	kernel := func(errno syscall.Errno) step {
		return func(o *Observer, to netip.AddrPort) *Suspicion {
			return o.See(monitor.Event{Kind: monitor.Connect, ExecID: "scan", To: to, Errno: errno})
		}
	}
	gateway := func(monitored bool) step {
		return func(o *Observer, to netip.AddrPort) *Suspicion {
			suspicion, execID := o.Refused(to, monitored)
			if suspicion != nil && monitored && execID != "scan" {
				t.Errorf("a scan is put down to %q", execID)
			}
			return suspicion
		}
	}
	for name, c := range map[string]struct {
		steps []step
		found int
	}{
		"made":                    {[]step{kernel(0)}, 0},
		"made without blocking":   {[]step{kernel(syscall.EINPROGRESS), kernel(syscall.EALREADY), kernel(syscall.EISCONN)}, 0},
		"interrupted":             {[]step{kernel(errRestart)}, 0},
		"no network":              {[]step{kernel(syscall.ENETUNREACH)}, 1},
		"refused, kernel first":   {[]step{kernel(syscall.EINPROGRESS), gateway(true)}, 1},
		"refused, gateway first":  {[]step{gateway(true), kernel(syscall.EINPROGRESS)}, 1},
		"refused, with no kernel": {[]step{gateway(false)}, 1},
	} {
		for size, wanted := range map[uint16]int{scanSize - 1: 0, scanSize: c.found} {
			o, found := NewObserver(nil), 0
			for _, step := range c.steps {
				for port := range size {
					if ruleOf(step(o, netip.AddrPortFrom(netip.MustParseAddr("10.9.0.1"), 100+port))) == api.RuleNetworkScan {
						found++
					}
				}
			}
			if found != wanted {
				t.Errorf("%s, %d times: %d findings, want %d", name, size, found, wanted)
			}
		}
	}
}
