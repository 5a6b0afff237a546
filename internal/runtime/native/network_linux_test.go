package native

import (
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/sandlot-rl/sandlot/internal/testenv"
)

// No packet is sent here.
func TestAStrayRouteFailsTheIsolationCheck(t *testing.T) {
	nsenter, ip := testenv.Program(t, "nsenter"), testenv.Program(t, "ip")
	addRoute := func(b *Box) {
		if out, err := exec.Command(nsenter, "--net", "--target", strconv.Itoa(b.guest.pid), ip, "route", "add", "192.0.2.0/24", "dev", "lo").CombinedOutput(); err != nil {
			t.Errorf("%v: %s", err, out)
		}
	}
	wantRefusal := func(err error) {
		t.Helper()
		if err == nil || !strings.Contains(err.Error(), "a route that is not ours") {
			t.Errorf("got %v", err)
		}
	}
	spec, cfg := hostSpec(t), testConfig(t)
	var r *Runtime
	stray := true
	cfg.failStep = func(name string) error {
		if stray && name == "check the isolation" {
			r.mu.Lock()
			defer r.mu.Unlock()
			for _, b := range r.owned {
				addRoute(b)
			}
		}
		return nil
	}
	r = useRuntime(t, cfg)
	before := holdings(r)
	_, err := r.Create(t.Context(), spec)
	wantRefusal(err)
	wantHoldings(t, r, before)

	// A box that is restored with a network has that device's routes, and may have no others.
	stray = false
	b := startBox(t, r, spec)
	link := must(b.OpenNetwork())
	defer link.Device.Close()
	defer link.Listener.Close()
	if err := b.checkIsolation(); err != nil {
		t.Errorf("with its own routes: %v", err)
	}
	addRoute(b)
	wantRefusal(b.checkIsolation())
}
