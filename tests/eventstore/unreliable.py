"""A loopback relay in front of the tests' PostgreSQL, which breaks a connection at a chosen statement."""

import select
import socket
import threading
from contextlib import suppress


class Relay:
    def __init__(self, url, port):
        self._port, self._listener = port, socket.create_server(("127.0.0.1", 0))
        self.url = url.replace(f":{port}/", f":{self._listener.getsockname()[1]}/")
        self.round_trips = 0
        self.broken = threading.Event()
        self._fault = None
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def break_at(self, marker, lose, meanwhile=lambda: None):
        """At the next message with `marker`, lose the "request" or the "answer", or "delay" the request.

        `meanwhile` runs before the client learns of it.
        """
        self._fault = marker, lose, meanwhile

    def deliver_delayed(self):
        server, message = self._delayed
        with server:
            server.sendall(message)
            _await_answer(server)

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._relay, args=self._listener.accept()[:1], daemon=True).start()

    def _relay(self, client):
        with suppress(OSError), client, socket.create_connection(("127.0.0.1", self._port)) as server:
            while message := (sender := select.select([client, server], [], [])[0][0]).recv(1 << 20):
                self.round_trips += sender is client and message[:1] in b"PQ"  # Statements, not logins.
                if sender is client and self._fault and self._fault[0] in message:
                    return self._break(server, message)
                (server if sender is client else client).sendall(message)
        return None

    def _break(self, server, message):
        (_, lose, meanwhile), self._fault = self._fault, None
        if lose == "answer":
            server.sendall(message)
            _await_answer(server)
        elif lose == "delay":
            self._delayed = server.dup(), message
        meanwhile()
        self.broken.set()


def _await_answer(server):
    answer = b""
    while b"Z\0\0\0\5" not in answer:  # ReadyForQuery
        answer += server.recv(1 << 16) or b"Z\0\0\0\5"
