from http.server import BaseHTTPRequestHandler, HTTPServer

counters: "dict[str, int]" = {}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        counters[self.path] = counters.get(self.path, 0) + 1
        self.do_GET()

    def do_GET(self) -> None:
        self.send_response(200 if self.path in counters else 404)
        self.end_headers()
        self.wfile.write(str(counters.get(self.path, "")).encode())


HTTPServer(("127.0.0.1", 8000), Handler).serve_forever()
