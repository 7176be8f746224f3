"""ZeroMQ peers made with libzmq, for tests. Each binds or dials loopback only.

The first argument is a JSON object of options. Each line of input is a JSON command, answered by a line of JSON.
"""

import base64
import json
import os
import queue
import sys
import threading
from collections import deque
from typing import Any

import zmq  # type: ignore[import-not-found, unused-ignore]

END_OF_REPLAY = b"\xff" * 8
PATIENCE_MS = 30_000


def reply(**fields: Any) -> None:
    print(json.dumps(fields), flush=True)


def bind(socket: Any, port: int) -> int:
    socket.bind(f"tcp://127.0.0.1:{port or '*'}")
    return int(socket.getsockopt_string(zmq.LAST_ENDPOINT).rsplit(":", 1)[1])


def new_socket(kind: int, options: dict[str, Any]) -> Any:
    socket = zmq.Context.instance().socket(kind)
    socket.setsockopt(zmq.SNDHWM, 0)
    socket.setsockopt(zmq.RCVTIMEO, PATIENCE_MS)
    if options.get("HeartbeatMillis"):
        socket.setsockopt(zmq.HEARTBEAT_IVL, options["HeartbeatMillis"])
        socket.setsockopt(zmq.HEARTBEAT_TIMEOUT, 100 * options["HeartbeatMillis"])
    return socket


class Publisher:
    """Numbers its messages and replays them, as an SGLang worker does."""

    def __init__(self, options: dict[str, Any]) -> None:
        self.topic = options["Topic"].encode()
        self.old_replay = options["OldReplay"]
        self.kept: deque[tuple[bytes, bytes]] = deque(maxlen=options["BufferBatches"] or 10_000)
        self.sequence = 0
        # XPUB is the PUB socket that also shows who subscribes.
        self.live = new_socket(zmq.PUB if options["PlainPub"] else zmq.XPUB, options)
        if not options["PlainPub"]:
            self.live.setsockopt(zmq.XPUB_VERBOSE, 1)
        self.replay = new_socket(zmq.ROUTER, {})
        # Older SGLang drops what finds this queue full. With a small buffer after it, a test soon fills it.
        self.replay.setsockopt(zmq.SNDHWM, 1000)
        self.replay.setsockopt(zmq.SNDBUF, 64 << 10)
        port = bind(self.live, options["Port"])
        reply(Port=port, ReplayPort=0 if options["NoReplay"] else bind(self.replay, options["ReplayPort"]))

    def serve(self) -> None:
        commands: queue.SimpleQueue[str] = queue.SimpleQueue()
        wake, waker = os.pipe()

        def read_commands() -> None:
            for line in sys.stdin:
                commands.put(line)
                os.write(waker, b".")
            os._exit(0)

        threading.Thread(target=read_commands, daemon=True).start()
        poller = zmq.Poller()
        poller.register(wake, zmq.POLLIN)
        poller.register(self.replay, zmq.POLLIN)
        while True:
            ready = dict(poller.poll())
            if self.replay in ready:
                self.answer_replay()
            if wake in ready:
                os.read(wake, 1)
                self.obey(json.loads(commands.get()))
                reply()

    def obey(self, command: dict[str, Any]) -> None:
        frames = [base64.b64decode(frame or "") for frame in command["Frames"] or []]
        if command["Do"] == "await":
            while self.live.recv()[0] != 1:
                pass
        elif command["Do"] == "raw":
            self.live.send_multipart(frames)
        else:
            for payload in frames:
                number = self.sequence.to_bytes(8, "big")
                self.sequence += 1
                if command["Do"] == "send":
                    self.live.send_multipart([self.topic, number, payload])
                if command["Do"] != "lose":
                    self.kept.append((number, payload))

    def answer_replay(self) -> None:
        client, _, start = self.replay.recv_multipart()
        batches = [(self.topic, number, payload) for number, payload in self.kept if number >= start]
        for topic, number, payload in [*batches, (b"", END_OF_REPLAY, b"")]:
            self.replay.send_multipart([client, b"", *([] if self.old_replay else [topic]), number, payload])


def run_client(options: dict[str, Any]) -> None:
    socket = new_socket(getattr(zmq, options["Client"]), options)
    if options["Client"] == "SUB":
        socket.subscribe(options["Topic"])
    socket.connect(f"tcp://127.0.0.1:{options['Port']}")
    reply()
    for line in sys.stdin:
        command = json.loads(line)
        if command["Do"] == "send":
            socket.send_multipart([base64.b64decode(frame or "") for frame in command["Frames"]])
            reply()
        else:
            reply(Frames=[base64.b64encode(frame).decode() for frame in socket.recv_multipart()])


def main() -> None:
    options = json.loads(sys.argv[1])
    if options["Client"]:
        run_client(options)
    else:
        Publisher(options).serve()


if __name__ == "__main__":
    main()
