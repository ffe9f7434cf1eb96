"""Folders as users really have them. Each gives the right records, or a message that names the cause."""

import zipfile
from pathlib import PurePosixPath

import pytest

from chs_jax.data import datasets
from tests.helpers import ROOT, save_image, source_file, write
from tfds_builders.annotations.base import Annotation
from tfds_builders.common.errors import InputError
from tfds_builders.custom_crowd import matching

CASES = ROOT / "tests" / "cases" / "labels"
TWO = [[10, 20], [30, 40]]


@pytest.fixture
def read(tmp_path):
    def splits(folder, **settings):
        settings |= {"source": folder, "cache": tmp_path / "cache", "min_side": 1, "sigma": 1}
        return datasets.splits([datasets.prepare("custom_crowd", **settings)])

    return splits


@pytest.fixture
def lay_out(tmp_path):
    """From names and contents. An image's content is None, or its size and EXIF orientation."""

    def folder(files):
        for name, content in files.items():
            path = tmp_path / "mine" / name
            save_image(path, *content or ()) if name.endswith(".jpg") else write(path, content)
        return tmp_path / "mine"

    return folder


def points(splits):
    items = sorted((item for own in splits.values() for item in own), key=lambda item: item.name)
    return [item.read().points_xy.round(2).tolist() for item in items]


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        *((case, [TWO]) for case in ["txt_savetxt_yx_header", "txt_row_col", "csv_image_w_h", "zip_beside_unpacked"]),
        *((case, [TWO]) for case in ["excel_1252", "excel_utf16_csv", "excel_tab_txt", "csv_perimage_noheader"]),
        *((case, [TWO]) for case in ["csv_perimage_name", "stray_1252_note", "stray_empty_txt"]),
        *((case, [[[10, 20]]]) for case in ["voc", "cvat_tracks", "zip_utf8_without_flag", "roboflow_csv"]),
        *((case, [[[32, 24]]]) for case in ["yolo", "ls_vector", "ls_space_in_name"]),
        ("csv_percent_header", [[[32, 24], [48, 36]]]),
        ("exif6_one_stray_click", [[[10, 20], [20, 30], [48.5, 10]]]),
        ("exif6_mixed_frames", [[[28, 10], [18, 60]], [[28, 10], [18, 40]]]),
        ("labelme_group", [[[5, 15]]]),
    ],
)
def test_the_points(read, case, expected):
    assert points(read(CASES / case)) == expected


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ("fractions_one_past_edge", "not fractions"),
        ("txt_xy_swapped", "would fit with x and y swapped"),
        ("csv_type_column", "several labels: 'car', 'person'"),
        ("stale_row_other_folder", "there is no image 'day2/a.jpg'"),
        ("ls_number_only", "a number but no points"),
        ("heic_beside", r"b\.heic has no labels"),
        ("heic_labelled", r"b\.heic: "),
        ("via_csv", r"\(VIA\). Export it as COCO"),
        ("ls_csv", "Label Studio's CSV or JSON-MIN. Export it as JSON"),
        ("excel_xlsx", "a spreadsheet. Save it as CSV"),
        ("zip_deflate64", "compressed with deflate64"),
    ],
)
def test_the_refusals(read, case, message):
    with pytest.raises(InputError, match=message):
        read(CASES / case)


def assert_q_is_the_test_split(splits, tested):
    assert sorted(PurePosixPath(item.name).stem for item in splits["test"]) == [f"q{n}" for n in range(tested)]


@pytest.mark.parametrize("case", ["coco_train_test_json", "csv_split_column", "split_lists", "split_images_train"])
def test_the_user_s_own_split(read, case):
    assert_q_is_the_test_split(read(CASES / case), tested=5)


@pytest.mark.parametrize(
    "lists",
    [
        {"test.txt": "./all/q0.jpg\r\n./all/q1.jpg\r\n"},
        {"ImageSets/Main/trainval.txt": "p0\np1", "ImageSets/Main/test.txt": "q0  1\nq1 -1"},
        {"train.list": "all/p0.jpg all/p0.txt\nall/p1.jpg all/p1.txt", "test.list": "all/q0.jpg a\nall/q1.jpg b"},
        {"meta.csv": "p0.jpg,train\np1.jpg,train\nq0.jpg,test\nq1.jpg,test"},
        {"test.json": ["/elsewhere/q0.jpg", "/elsewhere/q1.jpg"]},
        {"splits.json": {"train": ["p0", "p1", "q0"], "test": ["q0", "q1"]}},
        {"meta.csv": "file;Subset\np0.jpg;Train\np1.jpg;Train\nq0.jpg;Test\nq1.jpg;Test"},
    ],
)
def test_lists_of_images(read, lay_out, lists):
    files = {
        f"all/{stem}.{ending}": ending == "txt" and "5 5"
        for stem in ("p0", "p1", "q0", "q1")
        for ending in ("jpg", "txt")
    }
    assert_q_is_the_test_split(read(lay_out(files | lists)), tested=2)


@pytest.mark.parametrize(
    "lists",
    [
        {"test.txt": "a.jpg\nStreet, 1.jpg"},
        {"test.txt": "a\nStreet, 1"},
        {"meta.csv": 'a.jpg,test\n"Street, 1.jpg",test'},
        {"meta.csv": "a.jpg;test\nStreet, 1.jpg;test"},
        {"meta.csv": 'id,image,split\n0,a.jpg,test\n1,"Street, 1.jpg",test'},
        {"meta.csv": "image;split\na.jpg;test\nStreet, 1.jpg;test"},
    ],
)
def test_a_listed_name_may_hold_a_comma_and_end_in_a_number(read, lay_out, lists):
    stems = ("a", "b", "Street", "Street, 1")
    files = {f"{stem}.jpg": None for stem in stems} | {f"{stem}.txt": "5 5" for stem in stems}
    assert {item.name for item in read(lay_out(files | lists))["test"]} == {"a.jpg", "Street, 1.jpg"}


@pytest.mark.parametrize(("folder", "table"), [("test photos", "more.csv"), ("more", "labels_test.csv")])
def test_only_the_test_images_need_be_named(read, lay_out, folder, table):
    files = {"photos/p0.jpg": None, "labels.csv": "image,x,y\np0.jpg,5,5", "test ideas.txt": "Try p0.jpg at night"}
    files |= {f"{folder}/q0.jpg": None, table: "image,x,y\nq0.jpg,5,5"}
    assert_q_is_the_test_split(read(lay_out(files)), tested=1)


@pytest.mark.parametrize(
    ("table", "given"),
    [("test_site.csv", {"all"}), ("train_station.csv", {"all"}), ("mall_test.csv", {"train", "test"})],
)
def test_a_label_file_gives_a_split_only_if_its_name_can_mean_nothing_else(read, lay_out, table, given):
    files = {"p.jpg": None, "mall.csv": "image,x,y\np.jpg,5,5", "q.jpg": None, table: "image,x,y\nq.jpg,6,6"}
    assert {item.given_split for own in read(lay_out(files)).values() for item in own} == given


def test_a_split_s_word_in_one_name_gives_no_split(read, lay_out):
    files = {"train_station/test.jpg": None, "train_station/test.txt": "5 5", "mall/b.jpg": None, "mall/b.txt": "6 6"}
    splits = read(lay_out(files))
    assert points(splits) == [[[6, 6]], [[5, 5]]]
    assert {item.given_split for own in splits.values() for item in own} == {"all"}


def test_equal_file_names_are_spread_over_the_splits(read):
    assert all(read(CASES / "split_same_file_name").values())


def test_the_train_split_that_is_audited_is_the_whole_train_folder(chs, lay_out, untrained):
    files = {f"train/{number}.{ending}": ending == "txt" and "5 5" for number in range(20) for ending in ("jpg", "txt")}
    flags = ["--config=custom", f"--config.data.source={lay_out(files)}", "--config.data.min_side=32", "--json"]
    assert chs("prepare", *flags).lines[0]["validation"]["images"] > 0
    assert chs("audit", *flags, f"--model={untrained}").lines[0]["images"] == 20


def test_what_was_decided_is_printed_every_time(chs):
    for _ in range(2):
        said = chs("prepare", "--config=custom", f"--config.data.source={CASES / 'cvat_unfinished'}").err
        assert "2 of 3 images have nobody in them" in said
        said = chs("prepare", "--config=custom", f"--config.data.source={CASES / 'exif6_mixed_frames'}").err
        assert "lie on the pixels as stored" in said


def test_whole_bodies_give_a_point_at_the_head_unless_the_user_says_otherwise(read, lay_out):
    files = {"a.jpg": [(50, 100)], "a.txt": "1 0.5 0.5 0.4 0.5\n0 0.1 0.1 0.1 0.1", "data.yaml": "names: [car, person]"}
    assert points(read(lay_out(files), labels=["person"])) == [[[25, 29]]]
    assert points(read(lay_out(files), labels=["person"], boxes="heads")) == [[[25, 50]]]


def test_in_yolo_an_image_without_a_file_is_empty_but_not_one_with_a_faulty_file(read, lay_out):
    box = "0 0.5 0.5 0.1 0.1"
    files = {"a.jpg": None, "a.txt": box, "b.jpg": None, "b.txt": box, "c.jpg": None, "gone.txt": box}
    assert points(read(lay_out(files))) == [[[32, 24]], [[32, 24]], []]
    with pytest.raises(InputError, match=r"c\.txt, line 1"):
        read(lay_out({"c.txt": "0 0.5 0.5 0.1"}))


def test_a_label_in_brackets_can_be_selected(chs, lay_out):
    folder = lay_out({"a.jpg": None, "l.csv": "image,x,y,label\na.jpg,5,5,person (crowd)\na.jpg,6,6,car"})
    flags = ["--config=custom", f"--config.data.source={folder}", "--config.data.labels=person (crowd)", "--json"]
    assert sum(totals["heads"] for totals in chs("prepare", *flags).lines[0].values()) == 1


def test_notes_stop_nothing(read, lay_out):
    notes = {"a.txt": "3 people at the door", "sizes.txt": "64 48", "broken.json": "{", "page.xml": "<", "b.txt": ""}
    results = '"dataset","split","image","predicted","left","top","right","bottom"\n"x","test","a.jpg",1,1,1,9,9'
    files = {"a.jpg": None, "b.jpg": None, "l.csv": "image,x,y\na.jpg,5,5", "audit.csv": results}
    assert points(read(lay_out(files | notes))) == [[[5, 5]], []]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.jpg": [(400, 300)], "a.txt": "10 20\n95 60\n50 99\n30 30"}, "If they are percentages"),
        ({"a.jpg": None, "a.txt": "5 5\n9 9\n8 8\n7 7\n10 55\n20 60\n30 63"}, "would fit with x and y swapped"),
        ({"a.jpg": None, "a.txt": "5 5\n200 200\n300 100"}, "2 of the 3 points .* lie outside"),
        ({"a.jpg": None, "a.txt": "5 5", "b.jpg": None, "b.txt": "0.5 0.5"}, r"b\.txt: .*not fractions"),
        ({"a.jpg": None, "a.txt": "5 5", "test.txt": "aa.jpg"}, "there is no image 'aa.jpg'"),
        ({"a.jpg": None, "l.csv": "image,x,y,split\na.jpg,5,5,B"}, "the split 'B' is not train, val or test"),
        (
            {"a.jpg": [(64, 48), 6], "a.txt": "60 5\n61 5\n62 5", "b.jpg": [(64, 48), 6], "b.txt": "5 60\n5 61\n5 62"},
            "unlike other photos that have an EXIF rotation",
        ),
    ],
)
def test_labels_that_cannot_be_right_are_refused_every_time(read, lay_out, files, message):
    folder = lay_out(files)
    for _ in range(2):
        with pytest.raises(InputError, match=message):
            read(folder)


def test_a_half_turn_follows_what_the_quarter_turns_show(read, lay_out):
    files = {"a.jpg": [(64, 48), 6], "a.txt": "60 10", "b.jpg": [(64, 48), 3], "b.txt": "4 8"}
    assert points(read(lay_out(files))) == [[[38, 60]], [[60, 40]]]


def test_the_unpacked_files_win_over_their_archive(read, lay_out):
    folder = lay_out({"renamed/a.jpg": None, "renamed/a.txt": "10 20\n30 40"})
    with zipfile.ZipFile(folder / "export.zip", "w") as archive:
        archive.write(folder / "renamed" / "a.jpg", "a.jpg")
        archive.writestr("a.txt", "1 2")
    assert points(read(folder)) == [TWO]


def test_matching_takes_work_in_proportion_to_the_folders(monkeypatch):
    def paths_looked_at(folders):
        calls, downwards = [], matching._folders_downwards
        monkeypatch.setattr(matching, "_folders_downwards", lambda path: calls.append(path) or downwards(path))
        images = [source_file(f"/d/{number}/images/frame.jpg", "") for number in range(folders)]
        finder = matching.ImageFinder(images, PurePosixPath("/d"))
        for number, image in enumerate(images):
            assert finder.find(Annotation(["frame"], ""), source_file(f"/d/{number}/labels/frame.txt", "")) is image
        monkeypatch.undo()
        return len(calls)

    assert paths_looked_at(300) == pytest.approx(10 * paths_looked_at(30), rel=0.05)
