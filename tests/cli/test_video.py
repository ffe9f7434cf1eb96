import itertools
import os
import signal
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from chs_jax.cli.sinks.printed import TextSink
from chs_jax.predict import heatmap, video
from chs_jax.predict.video import read_frames
from tests.helpers import ROOT, crowd, read_csv, relative_error, save_crowd, write

av = pytest.importorskip("av")
CASES = ROOT / "tests" / "cases" / "videos"


def save_video(name, crowds, rotation=0):
    with av.open(f"file:{name}", "w", options={"movflags": "faststart"}) as container:
        stream = container.add_stream("libx264", rate=10, options={"crf": "1"})
        pictures = [crowd(people)[0].rotate(-rotation, expand=True) for people in crowds]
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


@pytest.mark.parametrize("rotation", [0, 90, 180, -90])
@pytest.mark.parametrize("mirrored", [False, True])
def test_a_video_is_shown_as_its_display_matrix_says(tmp_path, rotation, mirrored):
    stored = crowd()[0]
    with av.open(tmp_path / "a.mp4", "w") as container:
        stream = container.add_stream("libx264", rate=10, options={"crf": "1"}, width=256, height=192)
        stream.set_display_rotation(rotation, hflip=mirrored)
        container.mux(stream.encode(av.VideoFrame.from_image(stored)) + stream.encode())
    (frame,) = read_frames(tmp_path / "a.mp4")
    turned = np.asarray(stored.rotate(rotation, expand=True), float)
    assert relative_error(frame.picture, turned[:, :: -1 if mirrored else 1]) < 0.05


def save_numbered(path, codec, options, frames=200):
    """Each frame's brightness is its number."""
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, rate=25, options=options, width=64, height=48)
        for number in range(frames):
            container.mux(stream.encode(av.VideoFrame.from_image(Image.new("RGB", (64, 48), (number,) * 3))))
        container.mux(stream.encode())
    return path


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.mp4", "libx264", {"g": "10"}),
        ("a.mkv", "libx264", {"g": "12", "x264-params": "open-gop=1:b-adapt=0"}),
        ("a.ts", "mpeg2video", {"g": "12", "bf": "2"}),
        ("a.avi", "mpeg4", {"g": "10"}),
        ("a.flv", "flv", {"g": "10"}),
    ],
)
@pytest.mark.parametrize("interval", [0.1, 1.37, 2.34, 3])
def test_a_long_interval_gives_the_very_same_frames_and_decodes_few(
    tmp_path, monkeypatch, name, codec, options, interval
):
    path = save_numbered(tmp_path / name, codec, options)
    every = list(read_frames(path))
    firsts = {int(frame.seconds / interval + 1e-6): frame for frame in reversed(every)}
    decoded, decode = [], video._Reader._decode
    monkeypatch.setattr(video._Reader, "_decode", lambda self, packet: decoded.append(1) or decode(self, packet))
    assert list(read_frames(path, interval)) == sorted(firsts.values())
    assert len(every) == 200
    assert interval < 3 or len(decoded) < 80


def test_transport_streams_and_raw_video_are_found_in_a_folder(predict):
    names = [write(Path("in") / name, (CASES / name).read_bytes()) for name in ("plain.h264", "plain.m2ts", "plain.ts")]
    outcome = predict("in", "--interval=100", "--json")
    assert (outcome.status, [line["path"] for line in outcome.lines]) == (0, list(map(str, names)))


def test_time_goes_on_where_the_clock_starts_again(predict):
    assert [round(line["time"]) for line in predict(CASES / "joined.mpg", "--interval=1", "--json").lines] == [
        *range(6)
    ]


@pytest.mark.parametrize("name", ["a.mkv", "a.avi", "a.flv", "a.webm"])
def test_a_cut_file_does_not_pass_as_whole(predict, name):
    whole = save_numbered(Path(name), {"a.flv": "flv", "a.webm": "libvpx"}.get(name, "mpeg4"), {"g": "1"}).read_bytes()
    assert predict(name, "--interval=4").status == 0
    outcome = predict(write(Path(name), whole[: len(whole) * 6 // 10]), "--interval=4")
    assert outcome.status == 1
    assert "of 8.0 seconds" in outcome.err


def test_a_lost_packet_is_reported_and_the_count_goes_on(predict):
    outcome = predict(CASES / "one_packet_lost.mts", "--interval=1", "--json")
    assert "counted to its end" in outcome.err
    with av.open(CASES / "one_packet_lost.mts") as container:
        assert outcome.lines[-1]["time"] >= container.duration / av.time_base - 1.1


def test_regions_do_not_outlast_a_change_of_size(predict):
    write(Path("regions.json"), {"all": [[0, 0], [64, 0], [64, 48], [0, 48]]})
    assert "its size changes" in predict(CASES / "resized.mts", "--regions=regions.json", "--interval=0.5").err


def test_sigterm_leaves_whole_files_and_spares_the_earlier_ones(predict, monkeypatch):
    flags = [save_video("a.mp4", range(10, 22)), "--heatmaps=out", "--csv=out/a.csv"]
    assert predict(*flags).status == 0
    earlier = {path: path.read_bytes() for path in Path("out").iterdir()}

    def stop_at_the_fourth(self, result):
        if result.frame.number == 3:
            os.kill(os.getpid(), signal.SIGTERM)

    monkeypatch.setattr(TextSink, "write", stop_at_the_fourth)
    assert predict(*flags).status == 130
    assert {path: path.read_bytes() for path in earlier} == earlier
    assert len(read_csv("out/unfinished-1-a.csv")) == 4
    assert len(list(read_frames(next(Path("out").glob("unfinished-*.mp4"))))) == 4


def test_smoothing_is_a_moving_average_by_time_and_keeps_the_regions_in_step(predict):
    write(Path("regions.json"), {"all": [[0, 0], [256, 0], [256, 192], [0, 192]]})
    flags = [save_video("a.mp4", [10, 150, 10, 10, 150]), "--json", "--regions=regions.json", "--interval=0.2"]
    raw, smoothed = ([line["count"] for line in predict(*flags, *more).lines] for more in ([], ["--smooth=0.4"]))
    kept = np.exp(-0.5)
    assert smoothed == pytest.approx(list(itertools.accumulate(raw, lambda old, new: kept * old + (1 - kept) * new)))
    assert [line["regions"]["all"] for line in predict(*flags, "--smooth=0.4").lines] == pytest.approx(smoothed)


def test_the_overlay_keeps_one_colour_scale(predict, monkeypatch):
    peaks, draw = [], heatmap.draw_legend
    monkeypatch.setattr(heatmap, "draw_legend", lambda *parts: peaks.append(parts[-1]) or draw(*parts))
    predict(save_video("a.mp4", [1, 150, 10]), "--heatmaps=out")
    assert peaks == peaks[:1] * 3
