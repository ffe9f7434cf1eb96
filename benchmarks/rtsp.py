"""A camera on loopback: MediaMTX serves RTSP, and a thread sends it a clip again and again in real time."""

import contextlib
import itertools
import json
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from fractions import Fraction
from pathlib import Path

import av
from PIL import Image

RATE = 25
USER, PASSWORD = "viewer", "s3cret!word"


class Camera:
    """Shows each of `scenes` for `seconds`, in turn. `changes` lists when each scene was sent, and its index."""

    def __init__(self, mediamtx: str, scenes: Sequence[Image.Image], seconds: float) -> None:
        self._mediamtx, self._frames_of_a_scene = mediamtx, round(seconds * RATE)
        self._folder = tempfile.TemporaryDirectory()
        self._clip = Path(self._folder.name, "clip.mp4")
        with av.open(str(self._clip), "w") as clip:
            stream = clip.add_stream("libx264", RATE, {"preset": "veryfast", "bf": "0", "g": str(RATE)})
            stream.codec_context.width, stream.codec_context.height = scenes[0].size
            for scene in scenes:
                for _ in range(self._frames_of_a_scene):
                    clip.mux(stream.encode(av.VideoFrame.from_image(scene)))
            clip.mux(stream.encode())
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self._port = probe.getsockname()[1]
        self.address = f"rtsp://{USER}:{PASSWORD}@127.0.0.1:{self._port}/camera"
        self.changes: list[tuple[float, int]] = []

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """It can be started again at the same address."""
        user = {"user": USER, "pass": PASSWORD, "permissions": [{"action": "read"}, {"action": "publish"}]}
        settings = dict.fromkeys(["rtmp", "hls", "webrtc", "srt"], False) | {
            "rtspAddress": f"127.0.0.1:{self._port}",
            "rtspTransports": ["tcp"],
            "authInternalUsers": [user],
            "paths": {"camera": {}},
        }
        (file := Path(self._folder.name, "mediamtx.yml")).write_text(json.dumps(settings))
        stop, is_sending = threading.Event(), threading.Event()
        sender = threading.Thread(target=self._send, args=(stop, is_sending))
        with subprocess.Popen([self._mediamtx, file], stdout=subprocess.PIPE, text=True) as server:
            try:
                next(line for line in server.stdout or () if "listener opened" in line)
                sender.start()
                if not is_sending.wait(30):
                    raise RuntimeError("MediaMTX took no video.")
                yield
            finally:
                stop.set()
                if sender.is_alive():
                    sender.join()
                server.kill()

    def _send(self, stop: threading.Event, is_sending: threading.Event) -> None:
        with av.open(str(self._clip)) as clip, av.open(self.address, "w", "rtsp", {"rtsp_transport": "tcp"}) as sink:
            stream = sink.add_stream_from_template(clip.streams.video[0])
            packets = [(bytes(packet), packet.is_keyframe) for packet in clip.demux() if packet.size]
            start = time.monotonic()
            for number, (content, is_keyframe) in enumerate(itertools.cycle(packets)):
                if stop.wait(start + number / RATE - time.monotonic()):
                    return
                if number % self._frames_of_a_scene == 0:
                    self.changes.append((time.monotonic(), number % len(packets) // self._frames_of_a_scene))
                packet = av.Packet(content)
                packet.stream, packet.is_keyframe, packet.time_base = stream, is_keyframe, Fraction(1, RATE)
                packet.pts = packet.dts = number
                sink.mux(packet)
                if number == 1:
                    is_sending.set()
