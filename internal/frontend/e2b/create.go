package e2b

import (
	"cmp"
	"encoding/json"
	"net/http"

	"github.com/sandlot-rl/sandlot/api"
)

const (
	defaultTimeoutSeconds     = 300
	defaultForkTimeoutSeconds = 15
)

type createRequest struct {
	TemplateID string            `json:"templateID"`
	Timeout    *int64            `json:"timeout"`
	Metadata   map[string]string `json:"metadata"`
	EnvVars    map[string]string `json:"envVars"`
	// Secure has no effect: every sandbox gets a token, which the SDKs then send.
	Secure bool `json:"secure"`

	AllowInternetAccess *bool   `json:"allow_internet_access"`
	Network             network `json:"network"`

	AutoPause       bool  `json:"autoPause"`
	AutoPauseMemory *bool `json:"autoPauseMemory"`
	AutoResume      struct {
		Enabled bool `json:"enabled"`
	} `json:"autoResume"`

	VolumeMounts []json.RawMessage          `json:"volumeMounts"`
	MCP          map[string]json.RawMessage `json:"mcp"`
	IAM          map[string]json.RawMessage `json:"iam"`
}

func (c *call) create() error {
	var req createRequest
	if err := c.decode(&req); err != nil {
		return err
	}
	native, err := c.translate(&req)
	if err != nil {
		return err
	}
	box, err := c.createFromTemplate(cmp.Or(req.TemplateID, baseName), native)
	if err != nil {
		return err
	}
	return c.reply(http.StatusCreated, c.handleOf(box))
}

// translate leaves out the template.
func (c *call) translate(req *createRequest) (native api.CreateRequest, err error) {
	forgets := isFalse(req.AutoPauseMemory)
	switch {
	case len(req.VolumeMounts) > 0:
		return native, unsupported("E2B's volumes")
	case req.MCP != nil:
		return native, unsupported("E2B's MCP gateway; `sandlot mcp` serves sandboxes as tools")
	case len(req.IAM) > 0:
		return native, unsupported("E2B's IAM tokens")
	case forgets && !req.AutoPause:
		return native, invalid("autoPauseMemory needs autoPause")
	case forgets && req.AutoResume.Enabled:
		return native, invalid("autoResume needs the memory that autoPauseMemory: false drops")
	}
	if native.Labels, err = labelsFor(req.Metadata); err != nil {
		return native, err
	}
	if native.TTLSeconds, err = timeoutOr(req.Timeout, defaultTimeoutSeconds, 1); err != nil {
		return native, err
	}
	if native.Network, err = req.Network.policy(c.Internet, req.AllowInternetAccess); err != nil {
		return native, err
	}
	if native.Env = req.EnvVars; req.AutoPause {
		native.OnTTL = api.ActionPause
	}
	native.Labels[labelKey] = c.caller.ID
	setFlag(native.Labels, labelAutoResume, req.AutoResume.Enabled)
	setFlag(native.Labels, labelForgetsMemory, forgets)
	return native, req.Network.putInto(native.Labels)
}

func isFalse(option *bool) bool { return option != nil && !*option }

func timeoutOr(timeout *int64, fallback, least int64) (seconds float64, _ error) {
	if timeout == nil {
		return float64(fallback), nil
	} else if *timeout < least || *timeout > api.MaxTTLSeconds {
		return 0, invalid("timeout must be from %d to %d seconds, not %d", least, api.MaxTTLSeconds, *timeout)
	}
	return float64(*timeout), nil
}
