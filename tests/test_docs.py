"""Runs the docs' `sh` and `python` examples. Those that need a download or a GPU are marked `text`."""

import importlib.util
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers import ROOT, crowd, logged, results, write

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def pages_with(language):
    return [pytest.param(page, id=page.name) for page in PAGES if examples(page, language)]


@pytest.fixture
def users_folder(tmp_path, demo_run, monkeypatch):
    """The files that the examples name."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(demo_run, "runs/demo")
    picture, points_xy = crowd()
    write(Path("mine/a.txt"), "\n".join(f"{x:.1f} {y:.1f}" for x, y in points_xy))
    Path("photos").mkdir()
    for name in ("photo.jpg", "photos/a.jpg", "mine/a.jpg"):
        picture.save(name)
    if importlib.util.find_spec("av"):
        from chs_jax.predict.video_drawings import VideoWriter

        with VideoWriter(Path("clip.mp4")) as writer:
            for second in range(2):
                writer.write(picture, second)


@pytest.mark.parametrize("page", pages_with("sh"))
def test_commands(page, users_folder, chs, request):
    if page.name == "evaluate.md":  # It counts a whole split with the bundled model.
        request.getfixturevalue("optimising_compiler")
    for name, source in re.findall(r"^```python (\S+)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE):
        write(Path(name), source)
    for line in "".join(examples(page, "sh")).splitlines():
        program, *arguments = shlex.split(line, comments=True)
        if program != "chs":
            subprocess.run(line, shell=True, check=True)
        elif "clip.mp4" not in arguments or Path("clip.mp4").exists():
            outcome = chs(*arguments)
            assert (outcome.status, bool(outcome.out)) == (0, True), (line, outcome.err)
    if page.name == "extending.md":  # Guessing the mean is off by 10.
        assert results(Path("runs/mine"))["mae"] < 4
        assert logged(Path("runs/mine"))["train/loss/BayesianLoss"] == logged(Path("runs/mine"))["train/loss"]


@pytest.mark.parametrize("page", pages_with("python"))
def test_python(page, users_folder, monkeypatch):
    def can_run(example):
        return all(map(importlib.util.find_spec, re.findall(r"^(?:from|import) (torch|tensorflow)\b", example, re.M)))

    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    subprocess.run([sys.executable, "-c", "".join(filter(can_run, examples(page, "python")))], check=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE) if heading else []
        assert not heading or heading in [re.sub(r"[^\w-]", "", text.lower().replace(" ", "-")) for text in headings]
