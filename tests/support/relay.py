"""A TCP relay to the real API server, whose connections can go silent as they do when a server fails over."""

import json
import select
import socket
import socketserver
import threading
from contextlib import suppress
from urllib.parse import urlsplit


class Relay(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, kubeconfig, directory):
        super().__init__(("127.0.0.1", 0), None)
        config = json.loads(kubeconfig.read_text())
        cluster = config["clusters"][0]["cluster"]
        self._server = urlsplit(cluster["server"])
        cluster["server"] = f"https://127.0.0.1:{self.server_address[1]}"
        self.kubeconfig = directory / "relay.kubeconfig"
        self.kubeconfig.write_text(json.dumps(config))
        self._ended = threading.Event()
        self._silent = 0
        self.connections = []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._ended.set()
        self.shutdown()
        self.server_close()

    def fail_over(self):
        """The open connections stay open and pass nothing on. New ones work."""
        self._silent = len(self.connections)

    def finish_request(self, client, _):
        self.connections.append(client)
        with suppress(OSError), socket.create_connection((self._server.hostname, self._server.port)) as server:
            while not self._ended.is_set():
                for source in select.select([client, server], [], [], 0.05)[0]:
                    if client in self.connections[: self._silent]:
                        self._ended.wait()
                    if not (data := source.recv(1 << 16)):
                        return
                    (client if source is server else server).sendall(data)
