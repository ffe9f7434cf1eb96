import importlib
import os
import pickle
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import tensorflow_datasets as tfds

from chs_jax.data.datasets import prepare, prepared_builder
from tests.builders import miniatures
from tests.builders.miniatures import POINTS
from tests.helpers import ROOT, save_image
from tfds_builders import names
from tfds_builders.common.errors import InputError

SMALL = {"min_side": 96, "sigma": 4}


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize(
    ("dataset", "lay_out", "splits"),
    [
        ("shanghaitech/part_a", miniatures.shanghaitech, ["train", "test"]),
        ("shanghaitech/part_b", miniatures.shanghaitech_final, ["train", "test"]),
        ("ucf_qnrf", miniatures.qnrf, ["train", "test"]),
        ("jhu_crowd", miniatures.jhu, ["train", "validation", "test"]),
        ("nwpu_crowd", miniatures.nwpu, ["train", "validation"]),
    ],
)
def test_every_layout_gives_the_same_records(tmp_path, dataset, lay_out, splits, zipped):
    source = lay_out(tmp_path / "raw")
    source = shutil.make_archive(tmp_path / "download", "zip", source) if zipped else source
    builder = prepared_builder(dataset, source=source, cache=tmp_path / "cache", **SMALL)
    assert [split for split in builder.index if split != "unlabelled"] == splits
    for split in splits:
        crowded, empty = builder.as_data_source(split)
        assert crowded["image"].shape == (96, 128, 3)
        np.testing.assert_allclose(crowded["points"], 2 * POINTS)
        assert (crowded["count"], crowded["density"].sum()) == (5, pytest.approx(4, rel=1e-4))
        assert (empty["count"], empty["points"].shape, empty["density"].sum()) == (0, (0, 2), 0)
        assert [(entry.heads, entry.outside, entry.repeats) for entry in builder.index[split]] == [(5, 1, 1), (0, 0, 0)]


def test_nwpu_s_hidden_labels_are_not_zero_people(tmp_path):
    builder = prepared_builder("nwpu_crowd", source=miniatures.nwpu(tmp_path / "raw"), cache=tmp_path, **SMALL)
    assert "test" not in builder.info.splits
    assert [record["count"] for record in builder.as_data_source("unlabelled")] == [-1, -1]


def test_the_manual_download_folder_is_the_default_and_is_needed_only_once(tmp_path):
    with pytest.raises(InputError, match=r"Download ShanghaiTech .* https://.* Put it in .*downloads/manual"):
        prepared_builder("shanghaitech/part_a", cache=tmp_path)
    raw = miniatures.shanghaitech(tmp_path / "downloads/manual/ShanghaiTech")
    prepared_builder("shanghaitech/part_a", cache=tmp_path)
    shutil.rmtree(raw)
    assert len(prepared_builder("shanghaitech/part_a", cache=tmp_path).as_data_source("test")) == 2
    reopened = pickle.loads(pickle.dumps(tfds.builder("shanghaitech/part_a", data_dir=tmp_path)))
    assert reopened.as_data_source("train")[0]["name"] == b"IMG_1.jpg"
    with pytest.raises(InputError, match="mistyped"):
        prepared_builder("shanghaitech/part_a", source=tmp_path / "mistyped", cache=tmp_path)


@pytest.mark.parametrize(("lost", "message"), [("img_0001.jpg", "has no image"), ("img_0001_ann.mat", "no label file")])
def test_an_incomplete_download_is_refused(tmp_path, lost, message):
    (miniatures.qnrf(tmp_path) / "UCF-QNRF_ECCV18/Test" / lost).unlink()
    with pytest.raises(InputError, match=message):
        prepared_builder("ucf_qnrf", source=tmp_path, cache=tmp_path / "cache")


def test_records_are_reused_only_while_files_and_settings_stay_the_same(tmp_path):
    folder = miniatures.qnrf(tmp_path / "raw") / "UCF-QNRF_ECCV18/Train"

    def first_record(**changes):
        builder = prepared_builder("ucf_qnrf", source=tmp_path / "raw", cache=tmp_path / "cache", **SMALL | changes)
        return builder.as_data_source("train")[0]

    def written_at():
        return [path.stat().st_mtime_ns for path in tmp_path.glob("cache/**/*array_record*")]

    original, times = first_record(), written_at()
    assert first_record()["count"] == 5
    assert written_at() == times
    assert first_record(sigma=2)["density"].max() > 2 * original["density"].max()
    assert not np.allclose(first_record(kernel="adaptive")["density"], original["density"])
    miniatures.save_mat(folder / "img_0001_ann.mat", POINTS[:2])
    assert first_record()["count"] == 2
    save_image(folder / "img_0001.jpg", (96, 96))
    assert first_record()["image"].shape == (96, 96, 3)


def start_prepare(cache):
    program = f"""
import sys, tensorflow_datasets as tfds, tfds_builders.generated_crowds
builder = tfds.builder("generated_crowds", data_dir={str(cache)!r}, min_side=256)
builder.download_and_prepare()
assert sum(1 for record in builder.as_data_source("test")) == 30
assert not sys.modules.keys() & {{"jax", "tensorflow", "chs_jax"}}
"""
    return subprocess.Popen([sys.executable, "-c", program], cwd=ROOT)


@pytest.mark.slow
def test_a_killed_prepare_leaves_nothing_and_two_at_once_both_succeed_without_jax(tmp_path):
    doomed = start_prepare(tmp_path)
    while not list(tmp_path.glob("*/*/incomplete.*/*array_record*")):
        assert doomed.poll() is None
        time.sleep(0.01)
    doomed.kill()
    doomed.wait()
    assert [process.wait(120) for process in [start_prepare(tmp_path), start_prepare(tmp_path)]] == [0, 0]
    assert not list(tmp_path.glob("*/*/incomplete.*"))


def test_tfrecords_feed_tf_data(tmp_path):
    pytest.importorskip("tensorflow")
    import tfds_builders.ucf_qnrf  # noqa: F401

    source = miniatures.qnrf(tmp_path / "raw")
    builder = tfds.builder("ucf_qnrf", source=source, data_dir=tmp_path, file_format="tfrecord", **SMALL)
    builder.download_and_prepare()
    crowded, empty = tfds.as_numpy(builder.as_dataset("train"))
    assert crowded["image"].shape == (96, 128, 3)
    assert (crowded["density"].sum(), empty["count"]) == (pytest.approx(4, rel=1e-4), 0)


def test_real_shanghaitech(real_data, tmp_path):
    builder = prepared_builder("shanghaitech/part_a", source=real_data / "ShanghaiTech", cache=tmp_path)
    found = {split: (len(entries), sum(entry.heads for entry in entries)) for split, entries in builder.index.items()}
    assert found == {"train": (300, 162_413), "test": (182, 78_862)}
    assert builder.info.dataset_size / 482 < 5e6 / 3
    for record in builder.as_data_source("test"):
        assert record["density"].sum(dtype=float) == pytest.approx(record["count"], rel=1e-4)


def qnrf(tmp_path, **settings):
    return prepare("ucf_qnrf", source=tmp_path / "raw", cache=tmp_path / "cache", **SMALL | settings)


def test_preparing_again_does_not_change_the_records_of_a_command_under_way(tmp_path):
    folder = miniatures.qnrf(tmp_path / "raw") / "UCF-QNRF_ECCV18/Test"
    items = qnrf(tmp_path).splits["test"]
    save_image(folder / "img_0001.jpg", (96, 96))
    assert qnrf(tmp_path).splits["test"][0].read().size_wh == (96, 96)
    assert items[0].read().size_wh == (128, 96)


def flip_a_byte(path):
    content = bytearray(path.read_bytes())
    content[500] ^= 0xFF
    path.write_bytes(content)


@pytest.mark.parametrize("name", ["index.json", "dataset_info.json", "features.json", "*train.array_record*"])
@pytest.mark.parametrize("damage", [flip_a_byte, lambda path: os.truncate(path, 300), Path.unlink])
def test_damaged_records_are_built_again(tmp_path, name, damage):
    miniatures.qnrf(tmp_path / "raw")
    damage(next(Path(qnrf(tmp_path).folder).glob(name)))
    assert [len(item.read().points_xy) for item in qnrf(tmp_path).splits["train"]] == [5, 0]


def test_damage_that_only_reading_shows_is_mended_by_the_next_command(tmp_path):
    miniatures.qnrf(tmp_path / "raw")
    shard = next(Path(qnrf(tmp_path).folder).glob("*train.array_record*"))
    flip_a_byte(shard)
    os.utime(shard, (1, 1))
    with pytest.raises(InputError, match="builds them again"):
        qnrf(tmp_path).splits["train"][0].read()
    assert len(qnrf(tmp_path).splits["train"][0].read().points_xy) == 5


@pytest.mark.slow
def test_a_full_disk_is_an_error_in_words(tmp_path):
    program = "import resource, sys, chs_jax.cli; resource.setrlimit(resource.RLIMIT_FSIZE, (10**5,) * 2); "
    # Without -B, the limit would leave truncated bytecode behind.
    command = [sys.executable, "-Bc", f"{program}sys.exit(chs_jax.cli.main())", "prepare", "--config=demo"]
    ended = subprocess.run([*command, f"--config.data.cache={tmp_path}"], cwd=ROOT, capture_output=True, text=True)
    assert (ended.returncode, "Traceback" in ended.stderr) == (1, False)
    assert "Free some space" in ended.stderr


def test_tfds_s_own_habits(tmp_path):
    from tfds_builders.generated_crowds import GeneratedCrowds

    builder = GeneratedCrowds(config=GeneratedCrowds.BUILDER_CONFIGS[1], data_dir=tmp_path, **SMALL)
    builder.download_and_prepare(download_config=tfds.download.DownloadConfig(max_examples_per_split=2))
    assert builder.info.splits["train"].num_examples == 2
    assert "at most 2 images in a split" in builder.notes[0]
    builder.download_and_prepare()
    assert builder.info.splits["train"].num_examples == 10
    recipe = tfds.builder_from_directory(builder.data_dir).info.metadata
    assert {key: recipe[key] for key in ("part", "sigma", "min_side")} == SMALL | {"part": "tiny"}


def test_every_builder_is_in_the_docs():
    assert all(f"| `{name}" in (ROOT / "docs" / "datasets.md").read_text() for name in names())
    assert "shanghaitech" in names()


@pytest.mark.parametrize("name", names())
def test_tfds_build_finds_each_folder_s_builder(name):
    module = f"tfds_builders.{name}.{name}_dataset_builder"
    importlib.import_module(module)
    assert tfds.core.community.builder_cls_from_module(module).name == name


def test_tfds_load_gives_the_data_source_s_records(tmp_path):
    pytest.importorskip("tensorflow")
    import tfds_builders.generated_crowds  # noqa: F401

    settings = {"split": "train[2:5]", "data_dir": tmp_path, "builder_kwargs": SMALL}
    loaded = tfds.as_numpy(tfds.load("generated_crowds/tiny", **settings))
    for one, other in zip(loaded, tfds.data_source("generated_crowds/tiny", **settings), strict=True):
        np.testing.assert_equal(one, other)
