//go:build !linux

package cli

import (
	"log/slog"
	"net"

	"github.com/sandlot-rl/sandlot/api"
)

func (d mcpDoor) listen(*slog.Logger) (_ net.Listener, url string, err error) {
	if d.certFile != "" || d.keyFile != "" {
		return nil, "", api.Errorf(api.CodeHostUnsupported, "--tls-cert and --tls-key need Linux")
	}
	listener, err := net.Listen("tcp", d.address)
	if err != nil {
		return nil, "", api.Errorf(api.CodeInvalidRequest, "%w; choose another address with --listen", err)
	}
	return listener, "http://" + listener.Addr().String(), nil
}
