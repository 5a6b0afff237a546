package relay

import "io"

// AcceptUpgrade answers a request to change a hijacked HTTP connection to another protocol.
func AcceptUpgrade(conn io.Writer, protocol string) error {
	_, err := io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: "+protocol+"\r\n\r\n")
	return err
}
