import contextlib
import datetime
import http.server
import io
import itertools
import json
import os
import shutil
import signal
import subprocess
import threading
import time
import types
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from benchmarks.serving import CHS
from chs_jax.predict import live
from chs_jax.predict.files import FileCounter
from chs_jax.predict.video import read_frames
from chs_jax.streams import Stream
from tests.helpers import ROOT, crowd, read_csv, write

av = pytest.importorskip("av")
CLIP = ROOT / "tests" / "cases" / "videos" / "plain.ts"
MEDIAMTX = os.environ.get("CHS_TEST_MEDIAMTX") or shutil.which("mediamtx")


@pytest.fixture
def mjpeg():
    """A camera's address on loopback. Its frames grow brighter, and its first connection falls silent at frame 60."""
    numbers, done = itertools.count(), threading.Event()

    class Camera(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            if self.path == "/clip.ts":
                self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: %d\r\n\r\n" % CLIP.stat().st_size)
                self.wfile.write(CLIP.read_bytes())
            elif self.path.startswith("/video"):
                self.send_frames()
            else:
                self.send_error(404)

        def send_frames(self):
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: multipart/x-mixed-replace;boundary=next\r\n\r\n")
            with contextlib.suppress(OSError):
                while not done.wait(0.02) and (number := next(numbers)) != 60:
                    Image.new("RGB", (64, 48), (min(number, 255),) * 3).save(jpeg := io.BytesIO(), "JPEG")
                    self.wfile.write(b"--next\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % jpeg.tell())
                    self.wfile.write(jpeg.getvalue() + b"\r\n")
                done.wait()

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Camera) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        yield f"http://me:hunter2@127.0.0.1:{server.server_port}"
        done.set()
        server.shutdown()


@pytest.fixture
def start(untrained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    started = []

    def start(*flags, stdin=None):
        command = [*CHS, "predict", f"--model={untrained}", "--precision=float32", "--json", *flags]
        started.append(subprocess.Popen(command, stdin=stdin, stdout=subprocess.PIPE, stderr=subprocess.PIPE))
        return started[-1]

    yield start
    for process in started:
        process.kill()


def test_a_slow_reader_gets_the_newest_frame_and_hears_of_the_gap(mjpeg, monkeypatch):
    monkeypatch.setattr(live, "_SILENCE_SECONDS", 1.0)
    frames = []
    with contextlib.closing(live.read_stream(Stream(f"{mjpeg}/video"))) as stream:
        while not frames or frames[-1].picture.getpixel((0, 0))[0] < 90:
            frames.append(next(stream))
            time.sleep(0.4)
    assert len(frames) < frames[-1].number / 3
    after_silence = next(frame for frame in frames if frame.picture.getpixel((0, 0))[0] > 60)
    assert after_silence.gap >= 1
    assert (frames[-1].clock - frames[0].clock).total_seconds() == pytest.approx(
        frames[-1].seconds - frames[0].seconds, abs=0.5
    )


def test_an_interval_follows_the_clock(mjpeg):
    with contextlib.closing(live.read_stream(Stream(f"{mjpeg}/video"), interval=0.3)) as stream:
        began = time.monotonic()
        list(itertools.islice(stream, 3))
        assert time.monotonic() - began >= 0.6


def test_a_file_at_an_address_is_counted_whole_and_once(predict, mjpeg):
    by_name, by_address = (predict(source, "--json").lines for source in (CLIP, f"{mjpeg}/clip.ts"))
    assert [line | {"path": ""} for line in by_address] == [line | {"path": ""} for line in by_name]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["{}/absent?pwd=hunter2"], "404"),
        (["{}/video", "a.png"], "a command of its own"),
        (["a.png", "--json", "{}/video"], "error"),
        (["rtmp://me:hunter2@localhost"], "must begin with"),
        (["/dev/video99"], "No such file"),
    ],
)
def test_no_error_shows_a_password(predict, mjpeg, arguments, words):
    outcome = predict(*(argument.format(mjpeg) for argument in arguments))
    assert outcome.status
    assert words in outcome.err
    assert "hunter2" not in outcome.err


@given(
    st.lists(st.sampled_from(["Q", "@", ":", "/", "?", "#", "&", "=", " ", "\n", "://", "pwd="]), min_size=1),
    st.sampled_from(["rtsp://me:{}@camera/1", "http://camera/video?token={}", "rtsp://camera/user=me&password={}&n=1"]),
)
def test_no_password_is_shown_whatever_it_holds(pieces, address):
    assert "Q" not in f"{Stream(address.format('Q'.join(['', *pieces, ''])))!r}"


@pytest.mark.slow
def test_standard_input_is_whole_from_a_file_and_live_from_a_pipe(start):
    with CLIP.open("rb") as file:
        redirected, piped = start("-", stdin=file), start("-", stdin=subprocess.PIPE)
    frames = len(list(read_frames(CLIP)))
    output, log = piped.communicate(CLIP.read_bytes())
    last = json.loads(output.splitlines()[-1])
    assert (piped.returncode, last["frame"], "clock" in last) == (0, frames - 1, True)
    assert f"of {frames} frames" in log.decode()
    assert len(redirected.communicate()[0].splitlines()) == frames


def test_an_interruption_in_a_count_closes_the_stream_at_once(mjpeg):
    def interrupt(picture):
        raise KeyboardInterrupt

    def readers():
        return {thread for thread in threading.enumerate() if thread.name.endswith("(_run)")}

    earlier, counter = readers(), types.SimpleNamespace(threads=1, predict=interrupt)
    with pytest.raises(KeyboardInterrupt) as still_held:
        [list(results) for _, results in FileCounter(counter).count([Stream(f"{mjpeg}/video")])]
    assert still_held.traceback
    assert readers() <= earlier


@pytest.mark.slow
@pytest.mark.skipif(not MEDIAMTX, reason="needs MediaMTX")
def test_an_rtsp_camera_is_followed_across_a_restart_until_sigterm(start):
    from benchmarks.rtsp import PASSWORD, Camera

    camera = Camera(MEDIAMTX, [crowd(10)[0], crowd(90)[0]], seconds=1)
    write(Path("regions.json"), {"_$gate^$": [[0, 0], [200, 0], [0, 150]]})
    with camera.running():
        wrong = start(camera.address.replace(PASSWORD, "wrong"))
        process = start(camera.address, "--csv=a.csv", "--heatmaps=.", "--regions=regions.json", "--interval=0.2")
        lines = [json.loads(process.stdout.readline())]
        assert b"Unauthorized" in wrong.communicate()[1]
    with camera.running():
        while not lines[-1]["gap"]:
            lines.append(json.loads(process.stdout.readline()))
        process.send_signal(signal.SIGTERM)
        log = process.communicate()[1].decode()
    assert (process.returncode, "was lost" in log, "is back after a gap" in log) == (130, True, True)
    assert "Traceback" not in log
    assert datetime.datetime.fromisoformat(lines[0]["clock"]) < datetime.datetime.now(datetime.UTC)
    (overlay,), (plot,) = Path().glob("*.mp4"), Path().glob("*.counts.png")
    assert min(len(list(read_frames(overlay))), len(read_csv("a.csv"))) >= len(lines)
    assert Image.open(plot).width > 500
    assert "s3cret" not in f"{lines}{log}{list(Path().iterdir())}{Path('a.csv').read_text()}"
