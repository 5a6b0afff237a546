package e2b

import (
	"cmp"
	"net/http"
	"strings"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/pattern"
	"github.com/sandlot-rl/sandlot/internal/security/access"
	"github.com/sandlot-rl/sandlot/internal/service"
)

// E2B runs a daemon in each sandbox. Here the front end answers for it, so a workload has none to find or to kill.
const (
	daemonPort = "49983"

	headerSandbox, headerPort = "E2b-Sandbox-Id", "E2b-Sandbox-Port"
	headerToken               = "X-Access-Token"
)

// target is the sandbox and the port that a request names, if it does.
type target struct{ id, port string }

// sandboxHost asks for a long ID, so that a server may itself have a name such as 10-node.
var sandboxHost = pattern.Lazy(`^(\d{1,5})-([a-z0-9]{20,})\.`)

func targetOf(r *http.Request) target {
	// The host first: a page in one sandbox may not borrow another's origin.
	if parts := sandboxHost().FindStringSubmatch(strings.ToLower(r.Host)); parts != nil {
		return target{parts[2], parts[1]}
	}
	return target{r.Header.Get(headerSandbox), r.Header.Get(headerPort)}
}

func daemonRoutes() map[string]func(*call) error {
	const process, filesystem = "/process.Process/", "/filesystem.Filesystem/"
	return map[string]func(*call) error{
		"/health": func(c *call) error { return c.acknowledge(nil) },
		"/files":  (*call).transferFile,

		process + "Start":       serverStream((*call).startProcess),
		process + "Connect":     serverStream((*call).connectProcess),
		process + "List":        unary((*call).listProcesses),
		process + "Update":      unary((*call).updateProcess),
		process + "SendInput":   unary((*call).sendInput),
		process + "StreamInput": clientStream((*call).streamInput),
		process + "SendSignal":  unary((*call).sendSignal),
		process + "CloseStdin":  unary((*call).closeStdin),

		filesystem + "Stat":             unary((*call).stat),
		filesystem + "MakeDir":          unary((*call).makeDir),
		filesystem + "Move":             unary((*call).move),
		filesystem + "ListDir":          unary((*call).listDir),
		filesystem + "Remove":           unary((*call).remove),
		filesystem + "WatchDir":         serverStream((*call).watchDir),
		filesystem + "CreateWatcher":    unary((*call).createWatcher),
		filesystem + "GetWatcherEvents": unary((*call).watcherEvents),
		filesystem + "RemoveWatcher":    unary((*call).removeWatcher),
	}
}

func (c *call) serveDaemon(id string) (err error) {
	token, path := c.r.Header.Get(headerToken), c.r.URL.Path
	if path == "/files" && c.r.URL.Query().Has("signature") {
		if c.allowAnyOrigin(); c.r.Method == http.MethodOptions {
			return c.acknowledge(nil)
		}
		c.r.Header.Del("Authorization") // the signature does not cover it, and a user decides where a relative path leads
		if token, err = c.tokenOfSignedURL(); err != nil {
			return err
		}
	}
	if id = cmp.Or(id, access.SubjectOf(token)); id == "" {
		return refuse(http.StatusUnauthorized, "send the sandbox's token as %s, or sign the URL", headerToken)
	}
	if c.box, err = c.reachable(id); err != nil {
		return err
	}
	handle := c.daemon[path]
	if handle == nil {
		return c.refuseRoute()
	}
	if path != "/health" {
		caller := c.Access.Redeem(token, forDaemon, id)
		if caller == nil {
			return c.Access.Unknown(refuse(http.StatusUnauthorized, "the sandbox's access token is missing or wrong, or its API key has been revoked"))
		}
		c.tokens.add(token)
		defer c.actAs(caller)()
		if passed, err := c.passOn(path); passed {
			return err
		}
	}
	return handle(c)
}

// allowAnyOrigin lets a page use a signed URL, which carries its own authority.
func (c *call) allowAnyOrigin() {
	c.w.Header().Set("Access-Control-Allow-Origin", "*")
	c.w.Header().Set("Access-Control-Allow-Headers", "*")
}

// reachable returns a sandbox that runs, or that its next use may resume.
func (c *call) reachable(id string) (*api.Sandbox, error) {
	box, err := c.all.Get(c.ctx, id)
	if isGone(err) || err == nil && box.State != api.StateRunning && (box.State == api.StateLost || !hasFlag(box, labelAutoResume)) {
		return nil, notRunning(id)
	} else if err == nil && !hasFlag(box, labelAutoResume) {
		c.ctx = service.WithoutWaking(c.ctx) // or the call could undo a pause that overtakes it
	}
	return box, err
}

// user returns the one that the request acts as, or "" for the sandbox's default.
func (c *call) user() string {
	name, _, _ := c.r.BasicAuth()
	return cmp.Or(c.r.URL.Query().Get("username"), name)
}

// fromHome has a relative path start from the user's home.
func fromHome(path string) string {
	if strings.HasPrefix(path, "/") || strings.HasPrefix(path+"/", "~/") {
		return path
	}
	return "~/" + path
}
