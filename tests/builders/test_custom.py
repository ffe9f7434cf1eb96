import numpy as np
import pytest
from PIL import Image

from chs_jax.data.datasets import prepared_builder
from tests.builders.miniatures import POINTS, save_mat
from tests.helpers import save_image, write
from tfds_builders.common.errors import InputError
from tfds_builders.images import read_image


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "my photos"


def records(folder, **settings):
    builder = prepared_builder(
        "custom_crowd", source=folder, cache=folder.parent / "cache", min_side=1, sigma=1, **settings
    )
    return {
        record["name"].decode(): record | {"split": split}
        for split in builder.index
        for record in builder.as_data_source(split)
    }


def labelme(label_points, **fields):
    return {"shapes": [{"label": name, "shape_type": "point", "points": [xy]} for name, xy in label_points], **fields}


def test_labels_find_their_images(folder):
    for name in ["day/a.jpg", "night/a.jpg", "night/Cafe\u0301.JPG", "b.1.png"]:
        save_image(folder / name)
    rows = ["C:\\Users\\me\\day\\a.jpg,2,2", "night/a.jpg,3,3", "café.jpg,4,4", "b.1,,"]
    write(folder / "labels.csv", "\n".join(["image,x,y", *rows]))
    for clutter in ["README.txt", "._a.jpg", "__MACOSX/x.csv", "day/thoughts.txt"]:
        write(folder / clutter, "Taken from the roof")
    found = {name: record["points"].tolist() for name, record in records(folder).items()}
    assert found == {"day/a.jpg": [[2, 2]], "night/a.jpg": [[3, 3]], "night/Café.JPG": [[4, 4]], "b.1.png": []}


@pytest.mark.parametrize("layout", ["{split}/{kind}/{name}", "{kind}/{split}/{name}", "{split}_data/{name}"])
def test_split_folders_are_honoured(folder, layout):
    for heads, split in enumerate(["Train", "val", "test"], start=1):
        save_image(folder / layout.format(split=split, kind="images", name="IMG_1.jpg"))
        save_mat(folder / layout.format(split=split, kind="labels", name="GT_IMG_1.mat"), POINTS[:heads], "image_info")
    found = {record["split"]: record["count"] for record in records(folder).values()}
    assert found == {"train": 1, "validation": 2, "test": 3}


def test_the_split_stays_put_when_images_are_added(folder):
    def splits_with(numbers):
        for number in numbers:
            write(save_image(folder / f"{number}.png", (8, 8)).with_suffix(".txt"), "2 2")
        return {name: record["split"] for name, record in records(folder).items()}

    before, after = splits_with(range(40)), splits_with(range(40, 80))
    assert before.items() < after.items()
    assert set(before.values()) == {"train", "validation", "test"}


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("on_stored_pixels", [False, True])
def test_labels_land_on_their_pixel_in_a_turned_photo_labelled_at_half_size(folder, orientation, on_stored_pixels):
    stored, exif = Image.new("L", (60, 40)), Image.Exif()
    stored.putpixel((50, 5), 255)
    exif[0x0112] = orientation
    folder.mkdir()
    stored.save(folder / "a.png", exif=exif)
    shown = stored if on_stored_pixels else read_image(folder / "a.png").convert("L")
    xy = (np.argwhere(np.asarray(shown))[0, ::-1] + 0.5) / 2
    write(folder / "a.json", labelme([("head", xy.tolist())], imageWidth=shown.width / 2, imageHeight=shown.height / 2))
    # A quarter turn shows in the labelled size. A half turn or a mirror needs the setting.
    record = records(folder, ignore_exif=on_stored_pixels and orientation < 5)["a.png"]
    x, y = record["points"][0].astype(int)
    assert record["image"][y, x, 0] == 255
    assert record["density"][y, x] == record["density"].max()


def test_points_that_fit_only_the_stored_pixels_are_turned_with_them(folder):
    write(save_image(folder / "a.jpg", (64, 48), orientation=6).with_suffix(".txt"), "60 10")
    assert records(folder)["a.jpg"]["points"].tolist() == [[38, 60]]


def test_a_setting_picks_the_labels(folder):
    write(save_image(folder / "a.jpg").with_suffix(".json"), labelme([("Head", [5, 5]), ("car", [9, 9])]))
    with pytest.raises(InputError, match="several labels: 'Head', 'car'"):
        records(folder)
    with pytest.raises(InputError, match=r"Nothing is labelled 'haed'. For --config\.data\.labels=NAME"):
        records(folder, labels=["haed"])
    assert records(folder, labels=["head"])["a.jpg"]["points"].tolist() == [[5, 5]]
    assert records(folder, labels="*")["a.jpg"]["count"] == 2


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.jpg": None, "a.txt": "2 2", "b.jpg": None}, r"b\.jpg has no labels"),
        ({"a.jpg": None, "l.csv": "image,x,y\na.jpg,2,2\nb.jpg,1,2"}, "l.csv, line 3: there is no image 'b.jpg'"),
        ({"a.jpg": None, "a.txt": "2 2", "b.txt": "2 2"}, r"b\.txt: there is no image"),
        ({"a.jpg": None, "a.txt": "2 2", "b.jpg": None, "b.json": labelme([])}, r"mix of formats: text \(.*a\.txt"),
        ({"a.jpg": None, "l.csv": "foto,links,oben\n"}, "no header with the columns"),
        ({"a.jpg": None, "l.csv": "image,x,y\na.jpg,2,2", "m.csv": "image,x,y\na.jpg,2,2"}, "labelled twice"),
        ({"x/a.jpg": None, "y/a.jpg": None, "l.csv": "image,x,y\na.jpg,2,2"}, "may mean"),
        ({"a.jpg": None, "a.txt": "0.5 0.25"}, "not fractions"),
        ({"a.jpg": None, "a.json": labelme([], imageWidth=100, imageHeight=100)}, r"a\.jpg: .* labelled at 100x100"),
        ({"a.jpg": "not a JPEG", "a.txt": "2 2"}, r"a\.jpg: not an image"),
        ({"train/a.jpg": None, "train/a.txt": "2 2", "b.jpg": None, "b.txt": "2 2"}, "is in no train, val or test"),
        ({"a.txt": "2 2"}, "Found no images"),
    ],
)
def test_faults_are_named(folder, files, message):
    for name, content in files.items():
        save_image(folder / name) if content is None else write(folder / name, content)
    with pytest.raises(InputError, match=message):
        records(folder)
