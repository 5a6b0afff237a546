"""Answers HTTP with the request's own text, and a WebSocket with its first message in capitals.

It takes a port, and for HTTPS a file with a key and its certificate.
"""

import base64
import hashlib
import socket
import sys

listener = socket.create_server(("127.0.0.1", int(sys.argv[1])))
if sys.argv[2:]:
    import ssl  # slow to load

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(sys.argv[2])
    listener = tls.wrap_socket(listener, server_side=True)
print("listening", flush=True)
while True:
    with listener.accept()[0] as conn, conn.makefile("rb") as stream:
        head = list(iter(lambda stream=stream: stream.readline().strip(), b""))
        headers = {name.lower(): value for name, _, value in (line.partition(b": ") for line in head)}
        if key := headers.get(b"sec-websocket-key"):
            accept = base64.b64encode(hashlib.sha1(key + b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11").digest())
            conn.sendall(b"HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n")
            conn.sendall(b"Sec-WebSocket-Accept: %b\r\n\r\n" % accept)
            size, mask = stream.read(2)[1] & 127, stream.read(4)
            message = bytes(byte ^ mask[i % 4] for i, byte in enumerate(stream.read(size)))
            conn.sendall(bytes([0x81, size]) + message.upper())
        else:
            body = stream.read(int(headers.get(b"content-length", 0)))
            echo = b"\n".join([*head, b"", body])
            conn.sendall(b"HTTP/1.0 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(echo), echo))
