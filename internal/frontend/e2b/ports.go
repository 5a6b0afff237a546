package e2b

import (
	"cmp"
	"crypto/tls"
	"math"
	"net/http"
	"net/http/httputil"
	"slices"
	"strconv"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/service/relay"
)

const headerTrafficToken = "E2b-Traffic-Access-Token"

// proxy passes a request to a server in a sandbox, on a connection of its own.
func (c *call) proxy(to target) (failed error) {
	port, err := strconv.Atoi(to.port)
	if err != nil || port < 1 || port > math.MaxUint16 || to.id == "" {
		return invalid("%s must name a sandbox, and %s a port from 1 to 65535", headerSandbox, headerPort)
	}
	if c.box, err = c.reachable(to.id); err != nil {
		return err
	}
	if c.svc = c.all; !hasPublicPorts(c.box) {
		caller := c.Access.Redeem(c.r.Header.Get(headerTrafficToken), forPorts, c.box.ID)
		if caller == nil {
			return refuse(http.StatusForbidden, "the sandbox's ports are private: send its traffic access token as the header e2b-traffic-access-token")
		}
		defer c.actAs(caller)()
	}
	closed := &failure{Code: http.StatusBadGateway, Message: "The sandbox is running but port is not open", SandboxID: c.box.ID, Port: port}
	conn, err := c.svc.DialPort(c.ctx, c.box.ID, port)
	if api.CodeOf(err) == api.CodePortClosed {
		return closed
	} else if err != nil {
		return err
	}
	defer conn.Close()
	in := ingressOf(c.box)
	if slices.Contains(in.HTTPSPorts, port) {
		conn = tls.Client(conn, &tls.Config{InsecureSkipVerify: true}) //nolint:gosec // the connection never leaves the sandbox
	}
	_ = http.NewResponseController(c.w).EnableFullDuplex() // a server may answer before it has read all; only HTTP/2 refuses, and needs it not
	c.w.Header()["Content-Type"] = nil                     // or net/http would guess one
	relay.Proxy(conn, c.w, c.r.WithContext(c.ctx), &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL.Scheme, r.Out.URL.Host, r.Out.URL.RawQuery = "http", "localhost:"+to.port, r.In.URL.RawQuery
			r.Out.Host = cmp.Or(maskedHost(in.MaskRequestHost, port), r.In.Host)
			r.SetXForwarded()
			for _, name := range [...]string{headerSandbox, headerPort, headerTrafficToken} {
				r.Out.Header.Del(name)
			}
		},
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, err error) {
			if failed = cmp.Or(c.ctx.Err(), err); c.ctx.Err() == nil && !isGone(err) {
				closed.Message, failed = "The sandbox is running but its port gave no valid HTTP reply", closed
			}
		},
	})
	return failed
}
