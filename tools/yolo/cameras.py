"""Any number of RTSP cameras on loopback, for speed_video.py.

Each plays the same H.264 stream in a loop, in real time and over TCP. It needs only Python, and
takes little of the processor, since nothing is encoded.
"""

import base64
import itertools
import socketserver
import struct
import threading
import time
from typing import Self

# The most bytes of video in one packet, as on Ethernet.
PAYLOAD = 1400
SLICE, KEY_SLICE, SEQUENCE_SET, PICTURE_SET = 1, 5, 7, 8


def payloads(unit: bytes) -> list[bytes]:
    """A unit of H.264 as RFC 6184 sends it: whole, or in fragments."""
    if len(unit) <= PAYLOAD:
        return [unit]
    starts = range(1, len(unit), PAYLOAD)
    ends = {starts[0]: 0x80, starts[-1]: 0x40}
    return [
        bytes([unit[0] & 0xE0 | 28, ends.get(at, 0) | unit[0] & 31]) + unit[at : at + PAYLOAD]
        for at in starts
    ]


class Server(socketserver.ThreadingTCPServer):
    """Serves `stream`, which has one slice in each frame and no B-frames, at every path."""

    daemon_threads = True
    request_queue_size = 256

    def __init__(self, stream: bytes, rate: int) -> None:
        super().__init__(("127.0.0.1", 0), Camera)
        self.port, self.rate = self.server_address[1], rate
        units = [unit.rstrip(b"\0") for unit in stream.split(b"\0\0\1")[1:]]
        self.frames: list[list[bytes]] = [[]]
        for unit in units:
            self.frames[-1] += payloads(unit)
            if unit[0] & 31 in (SLICE, KEY_SLICE):
                self.frames.append([])
        self.frames.pop()
        sets = (
            next(it for it in units if it[0] & 31 == kind) for kind in (SEQUENCE_SET, PICTURE_SET)
        )
        self.description = (
            "v=0\r\no=- 0 0 IN IP4 127.0.0.1\r\ns=camera\r\nt=0 0\r\nm=video 0 RTP/AVP 96\r\n"
            "a=rtpmap:96 H264/90000\r\na=fmtp:96 packetization-mode=1;sprop-parameter-sets="
            f"{','.join(base64.b64encode(it).decode() for it in sets)}\r\na=control:video\r\n"
        )

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, daemon=True).start()
        return self

    def server_close(self) -> None:
        self.shutdown()
        super().server_close()


class Camera(socketserver.StreamRequestHandler):
    """One client's session."""

    server: Server
    disable_nagle_algorithm = True

    def handle(self) -> None:
        try:
            while (method := self.answer()) and method != "PLAY":
                pass
            self.play()
        except ConnectionError:
            pass

    def answer(self) -> str:
        """Answers one request, and returns its method."""
        lines = list(itertools.takewhile(str.strip, map(bytes.decode, self.rfile)))
        if not lines:
            raise ConnectionError
        method = lines[0].split()[0]
        number = next(line for line in lines if line.lower().startswith("cseq"))
        body = self.server.description if method == "DESCRIBE" else ""
        self.wfile.write(
            f"RTSP/1.0 200 OK\r\n{number}Session: 1\r\nContent-Length: {len(body)}\r\n"
            f"Transport: RTP/AVP/TCP;unicast;interleaved=0-1\r\n\r\n{body}".encode()
        )
        return method

    def play(self) -> None:
        started, numbers = time.perf_counter(), itertools.count()
        for index, frame in enumerate(itertools.cycle(self.server.frames)):
            clock = index * 90_000 // self.server.rate
            packets = []
            for at, payload in enumerate(frame, 1):
                kind = 96 | (0x80 if at == len(frame) else 0)
                header = (b"$", 0, 12 + len(payload), 0x80, kind, next(numbers) % 65536, clock, 1)
                packets += [struct.pack("!cBHBBHII", *header), payload]
            time.sleep(max(0, started + index / self.server.rate - time.perf_counter()))
            self.wfile.write(b"".join(packets))
