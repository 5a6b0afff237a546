package cli

import (
	"log/slog"
	"net"
)

func (d mcpDoor) listen(log *slog.Logger) (_ net.Listener, url string, err error) {
	return (&door{address: d.address, certFile: d.certFile, keyFile: d.keyFile}).listen(log)
}
