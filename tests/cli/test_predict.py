import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from PIL import Image

from tests.helpers import ROOT, read_csv, save_crowd, write


def test_a_folder_is_counted_in_order_past_a_broken_file(predict, counter):
    names = [save_crowd(f"in/{name}", people) for name, people in [("1.PNG", 10), ("9.png", 90), ("10/a.png", 40)]]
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


@pytest.mark.parametrize(
    "content", ["image,x,y\na.png,1,2\n", '"path","count","my note"\r\n', "path,count,count_conv\r\n"]
)
@pytest.mark.parametrize("command", ["predict --csv", "evaluate --csv", "evaluate --report", "audit --csv"])
def test_no_command_replaces_a_file_that_it_did_not_write(chs, tmp_path, command, content):
    name, flag = command.split()
    mine = write(tmp_path / ("mine.csv" if flag == "--csv" else "mine.html"), content)
    outcome = chs(name, save_crowd(tmp_path / "a.png") if name == "predict" else "--config=demo", f"{flag}={mine}")
    assert "this command did not write it" in outcome.err
    assert mine.read_bytes() == content.encode()


@pytest.mark.parametrize("command", ["evaluate", "audit"])
def test_a_command_replaces_its_own_table_and_report(chs, tmp_path, untrained, command):
    flags = ["--config=demo", "--config.data.datasets=generated_crowds/tiny", f"--model={untrained}"]
    for _ in range(2):
        assert chs(command, *flags, f"--csv={tmp_path / 'a.csv'}", f"--report={tmp_path / 'a.html'}").status == 0


def test_a_table_is_replaced_only_by_a_run_that_has_results(predict):
    predict(save_crowd("a.png"), "--csv=a.csv", "--points")
    assert predict("mistyped.png", "--csv=a.csv").status == 1
    assert [row["path"] for row in read_csv("a.csv")] == ["a.png"]
    Path("a.csv").chmod(0o600)
    predict(save_crowd("b.png"), "--csv=a.csv")
    assert ([row["path"] for row in read_csv("a.csv")], Path("a.csv").stat().st_mode & 0o777) == (["b.png"], 0o600)
    assert not list(Path().glob(".*"))


def test_a_region_outside_the_picture_is_refused(predict):
    cases = ROOT / "tests" / "cases" / "pictures"
    outcome = predict(cases / "crowd.png", f"--regions={cases / 'regions_for_4k.json'}")
    assert (outcome.status, outcome.out) == (1, "")
    assert "region 'gate' covers no part" in outcome.err


def test_a_region_with_an_area_gives_people_per_square_metre(predict):
    corners = [[0, 0], [99, 0], [0, 99]]
    write(Path("regions.json"), {"a": {"corners": corners, "square_metres": 2.5}, "b": corners})
    for _ in range(2):  # The second run has to know the table as its own.
        (line,) = predict(save_crowd("a.png"), "--regions=regions.json", "--json", "--csv=a.csv").lines
    assert line["per_square_metre"] == {"a": line["regions"]["b"] / 2.5}
    assert float(read_csv("a.csv")[0]["per_square_metre:a"]) == pytest.approx(line["per_square_metre"]["a"], abs=1e-3)
    for wrong in [{"square_metres": 0}, {"square_metres": "2,5"}, {"square_metres": True}, {"area": 2}]:
        write(Path("regions.json"), {"a": {"corners": corners} | wrong})
        assert "metres" in predict("a.png", "--regions=regions.json").err


def test_points_are_cut_short_only_on_a_terminal(predict, monkeypatch):
    fields = predict(save_crowd("a.png"), "--points").out.split("\t")
    assert len(fields) == 2 + round(float(fields[0])) > 7
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert predict("a.png", "--points").out.startswith("\t".join([*fields[:6], f"and {len(fields) - 6} more"]))


def test_version(chs):
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert chs("--version") == (0, f"chs {version}\n", "")


def test_the_rows_that_a_killed_command_left_are_kept(predict):
    write(Path(".a.csv.partial"), "rows")
    predict(save_crowd("a.png"), "--csv=a.csv")
    assert (Path("unfinished-1-a.csv").read_text(), len(read_csv("a.csv"))) == ("rows", 1)
