package rest

import (
	"bufio"
	"fmt"
	"net"
	"net/http"
	"strconv"

	"golang.org/x/net/http/httpguts"

	"github.com/sandlot-rl/sandlot/internal/service/relay"
)

func connectPort(c *call) error {
	header := c.r.Header
	if !httpguts.HeaderValuesContainsToken(header["Connection"], "upgrade") || !httpguts.HeaderValuesContainsToken(header["Upgrade"], "tcp") ||
		c.r.ProtoMajor != 1 || c.r.Method != http.MethodGet || c.r.ContentLength != 0 {
		return invalid("this route takes an HTTP/1.1 GET with the headers Connection: Upgrade and Upgrade: tcp, and no body")
	}
	inner, _, err := c.dialPort()
	if err != nil {
		return err
	}
	defer inner.Close()
	outer, buffered, err := c.hijack()
	if err != nil {
		return err
	}
	defer outer.Close()
	// The caller need not have waited for the reply. So little always fits the stream's window.
	early, _ := buffered.Peek(buffered.Reader.Buffered())
	_, _ = inner.Write(early) // the relay finds out if either side has gone
	_ = relay.AcceptUpgrade(outer, "tcp")
	relay.Join(c.ctx, outer, inner)
	return nil
}

func (c *call) dialPort() (conn net.Conn, port int, err error) {
	if port, err = strconv.Atoi(c.r.PathValue("port")); err != nil {
		return nil, 0, invalid("port must be a number from 1 to 65535, not %s", quote(c.r.PathValue("port")))
	}
	conn, err = c.svc.DialPort(c.ctx, c.sandboxID(), port)
	return conn, port, err
}

// hijack takes the connection from the server, which then does not close it when it stops: the
// caller must, when c.ctx ends.
func (c *call) hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := http.NewResponseController(c.w).Hijack()
	if err != nil {
		return nil, nil, fmt.Errorf("take over the connection: %w", err)
	}
	c.begun = true
	c.body.ended.Store(true)
	return conn, buffered, nil
}
