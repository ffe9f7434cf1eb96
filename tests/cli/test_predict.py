import csv
import functools
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from chs_jax.predict.video import read_frames
from tests.helpers import ROOT, crowd, relative_error, write


@pytest.fixture
def predict(chs, demo_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return functools.partial(chs, "predict", "--model", demo_run / "model", "--precision=float32")


def save_crowd(name, heads=40):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    crowd(heads)[0].save(name, "PNG")
    return name


def read_csv(name):
    return list(csv.DictReader(Path(name).read_text(encoding="utf-8").splitlines(keepends=True)))


def test_a_folder_is_counted_in_order_past_a_broken_file(predict, counter):
    names = [save_crowd(f"in/{name}", heads) for name, heads in [("1.PNG", 10), ("9.png", 90), ("10/a.png", 40)]]
    write(Path("in/2.jpg"), "broken")
    write(Path("in/notes.txt"), "not a picture")
    outcome = predict("in", "absent.jpg", "--json")
    assert outcome.status == 1
    assert [(line["path"], line["count"]) for line in outcome.lines] == [(n, counter.predict(n).count) for n in names]
    assert outcome.lines[0]["head_counts"].keys() == {"conv", "transformer"}
    assert "in/2.jpg: not an image" in outcome.err
    assert "2 of 5 files" in outcome.err


def test_plain_output(predict, counter):
    outcome = predict(save_crowd("a.png"))
    assert outcome == (0, f"{counter.predict('a.png').count:.1f}\ta.png\n", "")


def test_any_file_name_stays_text(predict):
    names = ["=1+1.png", "@a;=b.png", 'two\nlines, "quoted".png', "人群 é.png", "~x.png", "x" * 251 + ".png"]
    names += [os.fsdecode(b"\xff.png")] * (sys.platform == "linux")
    outcome = predict(*map(save_crowd, names), "--csv=out/counts.csv", "--heatmaps=out")
    assert (outcome.status, len(outcome.out.splitlines())) == (0, len(names))
    assert [row["path"] for row in read_csv("out/counts.csv")][:6] == ["'=1+1.png", "'@a;=b.png", *names[2:6]]
    assert len(list(Path("out").glob("*.png"))) == len(names)


def test_equal_names_never_share_a_heat_map(predict):
    first = predict(save_crowd("a/x.png"), save_crowd("a/x.jpg"), "--heatmaps=a", "--json").lines
    second = predict(save_crowd("b/x.png"), "--heatmaps=a", "--json").lines
    heatmaps = {line["heatmap"] for line in first + second}
    assert len(heatmaps) == 3
    assert all(Image.open(path).width >= 256 for path in heatmaps)
    save_crowd("a/x.sample.png")
    assert len(predict("a", "--json").lines) == 2


def test_no_output_overwrites_an_input(predict):
    (line,) = predict(save_crowd("a.png"), "--heatmaps=.", "--json").lines
    assert "would overwrite the input" in predict("a.png", line["heatmap"], "--heatmaps=.").err
    assert predict("--csv", "a.png", save_crowd("b.png")).status == 2
    Path("link.csv").symlink_to("a.png")
    assert "would overwrite the input" in predict("a.png", "--csv=link.csv").err
    assert Image.open("a.png").size == (256, 192)


def test_regions_and_points(predict):
    halves = {"left": [[0, 0], [99, 0], [150, 192], [0, 192]], "right": [[99, 0], [256, 0], [256, 192], [150, 192]]}
    write(Path("regions.json"), halves)
    (line,) = predict(save_crowd("a.png"), "--regions=regions.json", "--points", "--json", "--csv=a.csv").lines
    assert sum(line["regions"].values()) == pytest.approx(line["count"])
    assert len(line["points"]) == round(line["count"])
    assert float(read_csv("a.csv")[0]["region:left"]) == pytest.approx(line["regions"]["left"], abs=1e-3)


def test_help_imports_nothing_heavy():
    imports = subprocess.run(
        [sys.executable, "-Ximporttime", ROOT / "main.py", "--help"], capture_output=True, text=True
    )
    assert "predict" in imports.stdout
    assert "numpy" not in imports.stderr


def save_video(name, crowds, rotation=0):
    av = pytest.importorskip("av")
    with av.open(f"file:{name}", "w", options={"movflags": "faststart"}) as container:
        stream = container.add_stream("libx264", rate=10, options={"crf": "1"})
        pictures = [crowd(heads)[0].rotate(-rotation, expand=True) for heads in crowds]
        stream.codec_context.width, stream.codec_context.height = pictures[0].size
        stream.set_display_rotation(rotation)
        for picture in pictures:
            container.mux(stream.encode(av.VideoFrame.from_image(picture)))
        container.mux(stream.encode())
    return name


@pytest.mark.parametrize("rotation", [0, -90, 180])
def test_a_video_is_counted_upright_frame_by_frame(predict, counter, rotation):
    lines = predict(save_video("12:30.MP4", [20, 50, 80], rotation), "--json").lines
    assert [(line["frame"], line["time"], line["width"]) for line in lines] == [
        (0, 0, 256),
        (1, 0.1, 256),
        (2, 0.2, 256),
    ]
    frames = [frame.picture for frame in read_frames("12:30.MP4")]
    assert [line["count"] for line in lines] == [counter.predict(frame).count for frame in frames]
    assert relative_error(frames[0], np.asarray(crowd(20)[0], float)) < 0.05


def test_a_video_by_interval_with_its_overlay_and_plot(predict):
    av = pytest.importorskip("av")
    assert predict(save_video("a.mp4", range(10, 22)), "--interval=0.5", "--heatmaps=out", "--csv=a.csv").status == 0
    assert [float(row["time"]) for row in read_csv("a.csv")] == [0, 0.5, 1]
    (overlay,), (plot,) = Path("out").glob("*.mp4"), Path("out").glob("*.counts.png")
    with av.open(str(overlay)) as container:
        assert [frame.time for frame in container.decode(video=0)] == [0, 0.5, 1]
    assert Image.open(plot).width > 500


def test_broken_videos_are_reported_and_the_rest_counted(predict):
    whole = Path(save_video("a.mp4", range(10, 22))).read_bytes()
    outcome = predict(
        write(Path("cut.mp4"), whole[: len(whole) * 2 // 3]), write(Path("no.mov"), "no"), save_crowd("a.png")
    )
    assert outcome.status == 1
    assert "cut.mp4" in outcome.err
    assert "no.mov" in outcome.err
    assert outcome.out.endswith("a.png\n")
