"""The builders that widen the shipped models' training."""

import numpy as np
import pytest
from PIL import Image

from chs_jax.data import datasets
from tests.builders.miniatures import save_mat
from tests.helpers import save_image, write


def voc(*boxes):
    box = (
        "<object><name>{}</name><bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox></object>"
    )
    return f"<annotation><size><width>0</width></size>{''.join(box.format(*own) for own in boxes)}</annotation>"


@pytest.fixture
def splits(tmp_path):
    return lambda name: datasets.prepare(name, source=tmp_path, cache=tmp_path / ".cache", min_side=1, sigma=1).splits


def sizes(splits):
    return {split: len(items) for split, items in splits.items()}


def test_scut_head_takes_part_b_alone(splits, tmp_path):
    for name in ["PartA_0", *(f"PartB_{number}" for number in range(42))]:
        save_image(tmp_path / f"JPEGImages/{name}.jpg")
        write(tmp_path / f"Annotations/{name}.xml", voc(("head", 10, 20, 20, 40)))
    found = splits("scut_head")
    assert sizes(found) == {"train": 2, "validation": 40}
    assert found["train"][0].read().points_xy.tolist() == [[15, 30]]


def test_beijing_brt_keeps_the_second_platform_for_testing(splits, tmp_path):
    for number, name in enumerate(["2-5", *(f"1-{time}" for time in range(32))]):
        folder = tmp_path / ("train", "test")[number % 2]
        save_image(folder / f"frame/{name}.jpg")
        save_mat(folder / f"ground_truth/{name}.mat", np.array([[5.0, 6]]), "loc")
    names = {split: [item.name for item in items] for split, items in splits("beijing_brt").items()}
    assert (names["train"], names["test"], len(names["validation"])) == (["1-0.jpg", "1-1.jpg"], ["2-5.jpg"], 30)


@pytest.mark.parametrize(("top", "left"), [(0, 0), (20, 0), (0, 15)])
@pytest.mark.parametrize("mode", ["reflect", "symmetric"])
def test_hard_hats_lose_their_mirrored_margins_and_the_people_in_them(splits, tmp_path, top, left, mode):
    inner = np.random.default_rng(0).integers(256, size=(100 - 2 * top, 100 - 2 * left, 3), dtype=np.uint8)
    (tmp_path / "images").mkdir()
    square = Image.fromarray(np.pad(inner, [(top, top), (left, left), (0, 0)], mode))
    square.save(tmp_path / "images/hard_hat_workers1.png")
    boxes = [("helmet", 40, 40, 60, 60), ("person", 40, 40, 60, 90), ("head", 0, 0, 10, 10)]
    write(tmp_path / "annotations/hard_hat_workers1.xml", voc(*boxes))
    image = splits("hard_hats")["validation"][0].read()
    assert image.pixels.shape == pytest.approx(inner.shape, abs=2)
    assert len(image.points_xy) == (1 if top or left else 2)
    x, y = image.points_xy[0].astype(int)
    assert image.pixels[y, x].tolist() == list(square.getpixel((50, 50)))


def test_coco_counts_people_alone_and_leaves_out_crowds(splits, tmp_path):
    person, dog = "0 0.5 0.5 0.25 0.5\n", "16 0.2 0.2 0.1 0.1\n"
    for name, labels in enumerate([person + dog, dog, person * 10]):
        for folder in ("images", "instance_segmentation/images"):
            save_image(tmp_path / f"{folder}/train2017/{name}.jpg", (100, 100))
        write(tmp_path / f"object_detection/labels/train2017/{name}.txt", labels)
    assert [item.read().points_xy.round().tolist() for item in splits("coco_sample")["train"]] == [[[50, 29]], []]


@pytest.mark.parametrize(
    ("name", "folder", "kinds"),
    [("flower_photos", "flower_photos", "tulips roses daisy"), ("textures", "images", "bubbly blotchy bumpy")],
)
def test_pictures_of_nobody_are_split_by_kind(splits, tmp_path, name, folder, kinds):
    for kind in [*kinds.split(), "crosshatched"]:
        save_image(tmp_path / folder / kind / "a.jpg")
    found = [[(item.name, item.count) for item in items] for items in splits(name).values()]
    assert found == [[(f"{kind}/a.jpg", 0)] for kind in kinds.split()]
