"""`chs predict` on an RTSP stream whose server stops midway: python -m benchmarks.live --mediamtx=PROGRAM

The camera sends 720p at 25 frames a second, and shows a crowd and an empty scene in turn. The lag is the time from
sending a change of scene to reading the first line that shows it, so it includes the wait for the count before.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import threading
import time

import numpy as np

from benchmarks.rtsp import Camera
from benchmarks.serving import CHS, resident_megabytes
from tfds_builders.generated_crowds.scenes import draw_scene, scatter_people

_SIZE, _PEOPLE, _SCENE_SECONDS, _OUTAGE_SECONDS = (1280, 720), 3000, 5, 20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mediamtx", default="mediamtx")
    parser.add_argument("--minutes", type=float, default=10)
    flags, for_chs = parser.parse_known_args()
    rng = np.random.default_rng(0)
    scenes = [
        draw_scene(rng, _SIZE, points_xy) for points_xy in (np.zeros((0, 2)), scatter_people(rng, _SIZE, _PEOPLE))
    ]
    camera, memory = Camera(flags.mediamtx, scenes, _SCENE_SECONDS), []
    lines: list[tuple[float, dict[str, float]]] = []

    def watch_for_half_the_run() -> None:
        for _ in range(round(flags.minutes * 3)):
            time.sleep(10)
            memory.append(resident_megabytes(chs.pid))

    def read_lines() -> None:
        for line in chs.stdout or ():
            lines.append((time.monotonic(), json.loads(line)))

    with tempfile.TemporaryDirectory() as scratch:
        with camera.running():
            command = [*CHS, "predict", camera.address, "--json", f"--csv={scratch}/counts.csv", *for_chs]
            chs = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=sys.stderr)
            threading.Thread(target=read_lines).start()
            watch_for_half_the_run()
        time.sleep(_OUTAGE_SECONDS)
        with camera.running():
            watch_for_half_the_run()
            chs.terminate()
            chs.wait()
    times, counts = np.array([(read_at, line["count"]) for read_at, line in lines]).T
    gaps = np.array([line["gap"] for _, line in lines])
    shown = counts > (counts.min() + counts.max()) / 2
    # The spans in which the command was connected, without their last scene, which may have been cut short.
    spans = [(part[0], part[-1] - _SCENE_SECONDS) for part in np.split(times, np.flatnonzero(gaps))]
    changes = [change for change in camera.changes if any(first < change[0] < last for first, last in spans)]
    lags = [times[(times > sent_at) & (shown == scene)][0] - sent_at for sent_at, scene in changes]
    print(f"{len(lines) / sum(np.diff(spans).ravel() + _SCENE_SECONDS):.1f} counts a second; gaps: {gaps[gaps > 0]} s")
    print(f"Lag of {len(lags)} changes: median {np.median(lags):.2f} s, largest {max(lags):.2f} s")
    print("MB, each minute:", *memory[5::6])


if __name__ == "__main__":
    main()
