"""A way to the real API server on which the test makes the weather."""

import json
import select
import socket
import socketserver
import ssl
import threading
import time
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

_EXPIRED = {"type": "ERROR", "object": {"kind": "Status", "code": 410, "message": "too old resource version"}}


def _answer(status, body, retry_after=None):
    text = json.dumps(body) + "\n"
    pause = "" if retry_after is None else f"Retry-After: {retry_after}\r\n"
    return f"HTTP/1.1 {status}\r\n{pause}Connection: close\r\nContent-Length: {len(text)}\r\n\r\n{text}".encode()


def _refuse(client, retry_after):
    client.sendall(_answer("429 Too Many Requests", {"message": "too many requests"}, retry_after))
    while client.recv(1 << 16):  # to close on an unread body would reset the connection
        pass


class Gateway(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, kubeconfig, directory):
        super().__init__(("127.0.0.1", 0), None)
        config = json.loads(kubeconfig.read_text())
        self._server = urlsplit(config["clusters"][0]["cluster"]["server"])
        config["clusters"][0]["cluster"] = {"server": f"http://127.0.0.1:{self.server_address[1]}"}
        self.kubeconfig = directory / "gateway.kubeconfig"
        self.kubeconfig.write_text(json.dumps(config))
        self._weather = None
        self._refusals = []
        self.version = None
        """What it reports in the API server's place."""
        self.turned_away = []
        """The time and first line of each request."""
        self.requests = []
        """The first line of each that was passed on."""

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._weather = "away"
        self.shutdown()
        self.server_close()

    @contextmanager
    def weather(self, kind):
        """ "away", "throttling" or "expiring". Each also cuts the connections that are open."""
        self._weather = kind
        try:
            yield
        finally:
            self._weather = None

    def throttle(self, times, retry_after, saying=""):
        """Answers 429 to the next requests that have `saying` in their first line."""
        self._refusals = [(saying.encode(), retry_after)] * times

    def finish_request(self, client, _):
        with suppress(OSError):
            line, _, rest = client.recv(1 << 16).partition(b"\r\n")
            weather = self._weather
            if self._refusals and self._refusals[-1][0] in line:
                self.turned_away.append((time.monotonic(), line.decode()))
                _refuse(client, self._refusals.pop()[1])
            elif self.version and line.startswith(b"GET /version "):
                client.sendall(_answer("200 OK", {"gitVersion": self.version}))
            elif weather and (weather != "expiring" or b"watch=true" in line):
                self.turned_away.append((time.monotonic(), line.decode()))
                if weather == "throttling":
                    _refuse(client, 0)
                elif weather == "expiring":
                    client.sendall(_answer("200 OK", _EXPIRED))
            else:
                # One request for each connection, so that each is seen here.
                self.requests.append(line.decode())
                self._relay(client, line + b"\r\nConnection: close\r\n" + rest, weather)

    def _relay(self, client, start, weather):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
        with context.wrap_socket(socket.create_connection((self._server.hostname, self._server.port))) as server:
            server.sendall(start)
            server.settimeout(0.05)
            while self._weather in (None, weather):
                for source in [server] if server.pending() else select.select([client, server], [], [], 0.05)[0]:
                    with suppress(TimeoutError):  # a record of TLS's own
                        if not (data := source.recv(1 << 16)):
                            return
                        (client if source is server else server).sendall(data)
