"""Passes TCP connections from another loopback address to 127.0.0.1, so that a check can cut or read them."""

import socket
import threading
from contextlib import suppress
from typing import Self


class Relay:
    """Listens on the same port as its target, since a router finds a worker's events by their port."""

    def __init__(self, port: int, host: str = "127.0.0.2") -> None:
        self._address = (host, port)
        # What the target has sent on each connection.
        self.received: list[bytearray] = []
        self._lock = threading.Lock()
        self._sockets: list[socket.socket] = []
        self._threads: list[threading.Thread] = []

    def __enter__(self) -> Self:
        self.mend()
        return self

    def __exit__(self, *_: object) -> None:
        self.cut()

    def mend(self) -> None:
        listener = socket.create_server(self._address)
        with self._lock:
            self._sockets.append(listener)
            self._threads.append(threading.Thread(target=self._accept, args=(listener,)))
            self._threads[-1].start()

    def cut(self) -> None:
        """Break every connection, and refuse new ones."""
        with self._lock:
            sockets, threads = self._sockets, self._threads
            self._sockets, self._threads = [], []
        for each in sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
        for thread in threads:
            thread.join()
        for each in sockets:
            each.close()

    def _accept(self, listener: socket.socket) -> None:
        with suppress(OSError):
            while True:
                near, _ = listener.accept()
                far = socket.socket()
                refused = far.connect_ex(("127.0.0.1", self._address[1]))
                with self._lock:
                    if refused or listener not in self._sockets:
                        near.close()
                        far.close()
                        continue
                    self._sockets += [near, far]
                    self.received.append(bytearray())
                    for ends in (near, far, bytearray()), (far, near, self.received[-1]):
                        self._threads.append(threading.Thread(target=_copy, args=ends))
                        self._threads[-1].start()


def _copy(source: socket.socket, sink: socket.socket, copy: bytearray) -> None:
    with suppress(OSError):
        while data := source.recv(65536):
            copy += data
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)
