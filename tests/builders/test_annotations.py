import io

import numpy as np
import pytest
import scipy.io
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import source_file
from tfds_builders.annotations.base import Context
from tfds_builders.annotations.formats import read_annotations
from tfds_builders.common.decoding import decode_text
from tfds_builders.common.errors import InputError
from tfds_builders.common.sources import list_files

TWO = [[10.5, 20], [30, 7.25]]


def studio(*results, **attempt):
    sized = [{"type": "keypointlabels", "original_width": 200, "original_height": 50, "value": v} for v in results]
    return [
        {"id": 1, "data": {"image": "/data/upload/3/0a1b2c3d-a.jpg"}, "annotations": [{"result": sized, **attempt}]}
    ]


def coco(*people):
    images = [{"id": 7, "file_name": "a.jpg", "width": 64, "height": 48}]
    return {"images": images, "annotations": [{"id": 1, "image_id": 7, **person} for person in people]}


CVAT = """<?xml version="1.0"?><annotations><image name="a.jpg" width="64" height="48">{}</image></annotations>"""


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "image,x,y\na.jpg,10.5,20\na.jpg,30,7.25"),
        ("a.csv", "\ufeffImage , X , Y \r\n\r\na.jpg, 10.5, 20\r\n,,\r\na.jpg,30,7.25\r\n"),
        ("a.csv", "sep=;\nHeads, March 2026;;\n\nFile name;Y;X\na.jpg;20;10,5\na.jpg;7,25;30\n"),
        ("a.csv", 'note,image,x,y\n"two\nlines",a.jpg,"10,5",20\n,a.jpg,30,"7,25"'),
        ("a.csv", "image,x,y\rpics\\a.jpg,10.5,20\rimage,x,y\rpics/a.jpg,30,7.25"),
        ("a.csv", "head,10.5,20,a.jpg,64,48\nhead,30,7.25,a.jpg,64,48"),
        ("a.tsv", "x\ty\n10.5\t20\n3e1\t7.25"),
        ("a.csv", "image;x;y\né.jpg;10,5;20\né.jpg;30;7,25".encode("cp1252")),
        ("a.csv", "file,row,col\na.jpg,20,10.5\na.jpg,7.25,30".encode("utf-16")),
        ("a.csv", "file,xmin,ymin,xmax,ymax\na.jpg,10,18,11,22\na.jpg,28,7,32,7.5"),
        ("a.csv", "file,left,top,width,height\na.jpg,10,18,1,4\na.jpg,28,7,4,0.5"),
        ("a.csv", "file,x_center,y_center,w,h\na.jpg,10.5,20,1,4\na.jpg,30,7.25,4,5"),
        ("a.csv", "head,10,18,1,4,a.jpg,64,48\nhead,28,7,4,0.5,a.jpg,64,48"),
        ("a.txt", "image x y\na.jpg 10.5 20\na.jpg 30 7.25"),
        ("a.txt", "# columns: Y [px], X [px]\n20 10.5\n7.25 30"),
        ("a.txt", "10.5 20\n30 7.25"),
        ("a.txt", "\ufeffHeads in a.jpg\r\n\r\nX\tY\r\n10,5\t20\r\n30\t7,25\r\n\r\n"),
        ("a.txt", "10.5,20\n30, 7.25  # by the door\n"),
        ("a.txt", "y;x\n20;10,5\n7,25;30"),
        ("a.txt", "10.5 20 8 9 1 0\n30 7.25 8 9 3 1\n"),
        ("a.xml", "\ufeff" + CVAT.format('<points points="10.5,20;30,7.25"/><tag label="rain"/>')),
        ("a.xml", CVAT.format('<ellipse cx="10.5" cy="20"/><box xtl="28" ytl="7" xbr="32" ybr="7.5"/>')),
        ("a.json", '\ufeff{"points": [[10.5, 20], [30, 7.25]],\r\n"boxes": [[0, 0, 4, 4], [1, 1, 5, 5]]}'),
        ("a.json", {"points": [{"x": 10.5, "y": 20}], "boxes": [{"sx": 28, "sy": 7, "ex": 32, "ey": 7.5}]}),
        (
            "a.json",
            coco({"bbox": [10, 10, 1, 20], "keypoints": [1, 1, 2, 3, 3, 2]}, {"keypoints": [30, 7.25, 2, 0, 0, 0]}),
        ),
        ("a.json", studio({"x": 5.25, "y": 40, "width": 0.3}, {"x": 14, "y": 4.5, "width": 2, "height": 20})),
        ("a.json", studio({"x": 5.25, "y": 40}, {"x": 17.5, "y": 10.5, "width": 2, "height": 20, "rotation": 90})),
        (
            "a.json",
            {
                "shapes": [
                    {"label": None, "shape_type": "circle", "points": [[10.5, 20], [14, 20]]},
                    {"label": "head", "shape_type": "rectangle", "points": [[32, 7.5], [28, 7]]},
                ]
            },
        ),
    ],
)
def test_every_spelling_gives_the_same_points(name, content):
    _, (annotation,) = read_annotations(source_file(name, content))
    np.testing.assert_allclose(annotation.points(), TWO)


@given(st.text(st.characters(categories=["L"]), min_size=1), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
def test_any_unicode_name_survives_decoding(name, encoding):
    table = f"image,x,y\n{name}.jpg,1,2\n"
    assert decode_text(table.encode(encoding)) == table


@pytest.mark.parametrize("name", ["a.npy", "a.mat"])
@pytest.mark.parametrize("points_xy", [np.array(TWO), np.asfortranarray(TWO, np.float32), np.zeros((0, 0))])
def test_an_array_of_points_may_have_any_name(name, points_xy):
    file = io.BytesIO()
    np.save(file, points_xy) if name == "a.npy" else scipy.io.savemat(file, {"loc": points_xy, "count": 2})
    _, (annotation,) = read_annotations(source_file(name, file.getvalue()))
    assert annotation.points().tolist() == points_xy.tolist()


def test_a_group_is_one_person_unless_it_is_points_of_one_label():
    box = '<box label="{}" xtl="0" ytl="{}" xbr="10" ybr="{}" group_id="{}"/>'.format
    shapes = box("body", 0, 50, 1) + box("head", 0, 8, 1) + box("body", 0, 9, 2) + box("body", 20, 50, 2)
    shapes += '<points label="head" points="1,2;3,4" group_id="3"/>'
    _, (annotation,) = read_annotations(source_file("a.xml", CVAT.format(shapes)))
    assert annotation.points(bodies={"body"}).tolist() == [[5, 4], [5, 4], [1, 2], [3, 4]]


def test_a_track_ends_where_it_is_outside_and_unmarked_frames_of_the_task_are_empty():
    shapes = '<points frame="0" outside="0" points="1,2"/><points frame="1" outside="1" points="1,2"/>'
    meta = "<meta><task><start_frame>0</start_frame><stop_frame>2</stop_frame></task></meta>"
    file = source_file("a.xml", f'<annotations>{meta}<track label="head">{shapes}</track></annotations>')
    _, annotations = read_annotations(file, Context([f"frame_00000{number}" for number in range(4)]))
    assert [len(annotation.points()) for annotation in annotations] == [1, 0, 0]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "image,x,y\na.jpg,,\n"),
        ("a.txt", ""),
        ("a.txt", "x y\n"),
        ("a.xml", CVAT.format("")),
        ("a.json", coco()),
        ("a.json", studio()),
        ("a.json", {"shapes": []}),
        ("a.json", {"human_num": 0, "points": [], "boxes": []}),
    ],
)
def test_an_image_can_be_labelled_as_empty(name, content):
    _, (annotation,) = read_annotations(source_file(name, content))
    assert annotation.points().shape == (0, 2)


def test_a_skipped_label_studio_task_is_not_empty_but_unlabelled():
    assert read_annotations(source_file("a.json", studio(was_cancelled=True))) == ("Label Studio", [])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "image,x,y\na.jpg,1,2\na.jpg,NaN,3", "a.csv, line 3: 'NaN' is not a coordinate"),
        ("a.csv", "image,x,y\na.jpg,1,\n", "line 2: '' is not a coordinate"),
        ("a.csv", "image,x,y\na.jpg,10,5,20,5", "line 2 has more values"),
        ("a.csv", "image,x,y\na.jpg,1,2\n,3,4", "line 3 names no image"),
        ("a.csv", 'image,x,y\na.jpg,"1,234",20', "line 2: '1,234' may hold a decimal mark or a thousands"),
        ("a.csv", "image;x;y\na.jpg;1.234;20", "line 2: '1.234' may hold"),
        ("a.csv", "image,x,y,width,height\na.jpg,1,2,8,8\na.jpg,5,6,9,9", "line 3: width and height"),
        ("a.csv", "a.jpg,10,20\n", "Put a header above it"),
        ("a.csv", "image,x,y,w,h\na.jpg,20,30,8,8\nb.jpg,5,16,8,8", "If they are a box's"),
        ("a.csv", "image,x,y,split\na.jpg,1,2,train\na.jpg,3,4,test", "line 3: a.jpg is in two splits"),
        ("a.json", [{"image": "a.jpg", "annotations": [{"coordinates": {}}]}], "CreateML format. Export it as COCO"),
        ("a.h5", "", "density maps"),
        ("a.npy", "not NumPy", "a.npy is damaged"),
        ("a.xml", "<annotation><object><robndbox/></object></annotation>", "object 1 has no <bndbox>"),
        ("a.txt", "1 2\ninf 3", "line 2: 'inf' is not a coordinate"),
        ("a.txt", "l2 34\n5 6", "line 1: 'l2' is not a coordinate"),
        ("a.txt", "0 50 50 10 10", "line 1: expected two values"),
        ("a.txt", "0 0.5 0.5 0.1 0.1 0.2 0.3", "line 1 is not a YOLO box"),
        ("a.xml", "<annotations>\n<image", "line 2"),
        ("a.xml", CVAT.format("<mask/>"), "cannot be counted"),
        ("a.json", '{"points": [\n[1, 2],]}', "line 2"),
        ("a.json", '{"points": [[1, 2], [NaN, 2]]}', "point 2: nan is not a coordinate"),
        ("a.json", {"shapes": [{"label": "head"}]}, "lacks the field 'points'"),
        ("a.json", coco({"image_id": 8}), "image 8, which is not listed"),
        ("a.mat", "not MATLAB", "a.mat is damaged"),
    ],
)
def test_faults_are_named_with_their_place(name, content, message):
    with pytest.raises(InputError, match=message):
        read_annotations(source_file(name, content))


@pytest.mark.parametrize(
    ("name", "images", "points", "first_xy"),
    [
        ("cclabeler/1.json", 1, 5, (492, 186)),
        ("cclabeler/2.json", 1, 15, None),
        ("cclabeler/3.json", 1, 0, None),
        ("coco/test_coco.json", 4, 14, (280.79 + 218.7 / 2, 44.73 + 346.68 / 2)),
        ("cvat/annotations.xml", 33, None, (346.06, 1519.62)),
        ("jhu_crowd/test/gt/0303.txt", 1, 15, (319, 367)),
        ("jhu_crowd/test/gt/0307.txt", 1, 13, None),
        ("jhu_crowd/test/gt/0308.txt", 1, 217, None),
        ("jhu_crowd/test/gt/0309.txt", 1, 60, None),
        ("label_studio/data_keypoints.json", 1, 4, (0.64444 * 216, 0.39291 * 174)),
        ("labelme/DSC_0281.json", 1, 10, (2809, 781)),
    ],
)
def test_real_exports(real_data, name, images, points, first_xy):
    (file,) = list_files(real_data / "samples" / name)
    _, annotations = read_annotations(file)
    found = np.concatenate([annotation.points() for annotation in annotations])
    if points is None:
        points = sum(map(file.read().count, [b"<box ", b"<points ", b";"]))
    assert (len(annotations), len(found)) == (images, points)
    assert first_xy is None or found[0] == pytest.approx(first_xy, abs=0.01)


def test_real_matlab_files(real_data):
    files = [file for file in list_files(real_data / "samples") if file.path.suffix == ".mat"]
    assert len(files) == 4
    for file in files:
        _, (annotation,) = read_annotations(file)
        np.testing.assert_array_equal(annotation.points(), scipy.io.loadmat(str(file))["annPoints"])
