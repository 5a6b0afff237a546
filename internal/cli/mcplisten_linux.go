package cli

import (
	"log/slog"
	"net"
)

func (d mcpDoor) listen(log *slog.Logger) (_ net.Listener, url string, err error) {
	entrance := &door{address: d.address, certFile: d.certFile, keyFile: d.keyFile}
	listener, err := entrance.listen(log)
	if err != nil {
		return nil, "", err
	}
	return entrance.secure(listener), entrance.url(listener), nil
}
