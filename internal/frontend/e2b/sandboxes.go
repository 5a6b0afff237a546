package e2b

import (
	"cmp"
	"math"
	"net"
	"net/http"
	"net/netip"
	"time"

	"github.com/sandlot-rl/sandlot/api"
)

// daemonVersion is the version of E2B's daemon whose features the SDKs may count on.
const daemonVersion = "0.6.4"

const stateRunning, statePaused = "running", "paused"

type identity struct {
	SandboxID   string `json:"sandboxID"`
	TemplateID  string `json:"templateID"`
	Alias       string `json:"alias"`
	ClientID    string `json:"clientID"`
	EnvdVersion string `json:"envdVersion"`
	Domain      string `json:"domain"`
}

// handle is what lets an SDK into a sandbox.
type handle struct {
	identity
	EnvdAccessToken    string `json:"envdAccessToken"`
	TrafficAccessToken string `json:"trafficAccessToken,omitempty"`
}

type detail struct {
	identity
	StartedAt           time.Time         `json:"startedAt"`
	EndAt               time.Time         `json:"endAt"`
	CPUCount            int               `json:"cpuCount"`
	MemoryMB            int64             `json:"memoryMB"`
	DiskSizeMB          int64             `json:"diskSizeMB"`
	State               string            `json:"state"`
	Metadata            map[string]string `json:"metadata,omitempty"`
	AllowInternetAccess bool              `json:"allowInternetAccess"`
	Network             network           `json:"network"`
	Lifecycle           lifecycle         `json:"lifecycle"`
	VolumeMounts        [0]struct{}       `json:"volumeMounts"`
}

type lifecycle struct {
	OnTimeout  string `json:"onTimeout"`
	AutoResume bool   `json:"autoResume"`
}

func templateOf(box *api.Sandbox) string { return cmp.Or(box.Labels[labelTemplate], box.Image) }

func (c *call) identityOf(box *api.Sandbox) identity {
	return identity{box.ID, templateOf(box), templateOf(box), "sandlot", daemonVersion, cmp.Or(c.Domain, domainAt(c.r.Host))}
}

// domainAt names loopback localhost, whose subdomains browsers and curl resolve by themselves.
func domainAt(host string) string {
	if address, err := netip.ParseAddrPort(host); err == nil && address.Addr().IsLoopback() {
		_, port, _ := net.SplitHostPort(host)
		return "localhost:" + port
	}
	return host
}

func (c *call) handleOf(box *api.Sandbox) *handle {
	h := &handle{identity: c.identityOf(box), EnvdAccessToken: c.Access.Ticket(c.caller.ID, forDaemon, box.ID)}
	if c.tokens.add(h.EnvdAccessToken); !hasPublicPorts(box) {
		h.TrafficAccessToken = c.Access.Ticket(c.caller.ID, forPorts, box.ID)
	}
	return h
}

func (c *call) detailOf(box *api.Sandbox) detail {
	d := detail{
		identity: c.identityOf(box), StartedAt: box.CreatedAt, EndAt: box.ExpiresAt, CPUCount: cpuCountOf(box), MemoryMB: box.MemoryMB, DiskSizeMB: box.DiskMB,
		State: stateOf(box), Metadata: metadataOf(box), AllowInternetAccess: box.Network != nil, Network: networkOf(box),
		Lifecycle: lifecycle{"kill", hasFlag(box, labelAutoResume)},
	}
	if box.OnTTL != "" {
		d.Lifecycle.OnTimeout = "pause"
	}
	return d
}

func cpuCountOf(box *api.Sandbox) int { return int(math.Ceil(box.CPUs)) }

func stateOf(box *api.Sandbox) string {
	if box.State == api.StateRunning {
		return stateRunning
	}
	return statePaused
}

// sandbox returns the one in the path. E2B has no state for one that is lost.
func (c *call) sandbox() (*api.Sandbox, error) {
	box, err := c.svc.Get(c.ctx, c.r.PathValue("id"))
	if err == nil && box.State == api.StateLost {
		return nil, api.Errorf(api.CodeSandboxLost, "sandbox %s was lost; `sandlot events` says how", box.ID)
	}
	return box, err
}

func (c *call) info() error {
	box, err := c.sandbox()
	if err != nil {
		return err
	}
	return c.reply(http.StatusOK, c.detailOf(box))
}

func (c *call) kill() error {
	box, err := c.svc.Get(c.ctx, c.r.PathValue("id"))
	if err != nil {
		return err
	}
	return c.acknowledge(c.svc.Destroy(c.ctx, box.ID))
}

func (c *call) setTimeout() error {
	var req struct {
		Timeout *int64 `json:"timeout"`
	}
	if err := c.decode(&req); err != nil {
		return err
	} else if req.Timeout == nil {
		return invalid("timeout is required")
	}
	seconds, err := timeoutOr(req.Timeout, 0, 0)
	if err == nil {
		const atOnce = 0.05 // long enough for the reply
		_, err = c.svc.SetTTL(c.ctx, c.r.PathValue("id"), api.TTLRequest{TTLSeconds: max(seconds, atOnce)})
	}
	return c.acknowledge(err)
}
