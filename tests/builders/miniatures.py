"""The benchmarks' layouts, each with a few small images."""

import numpy as np
import scipy.io

from tests.helpers import save_image, write

# On a 64x48 image: two corners, a repeated point, and one outside.
POINTS = np.array([[0, 0], [64, 48], [20.5, 10.25], [20.5, 10.25], [-3, 5]])
NOBODY = np.zeros((0, 2))


def save_mat(path, points_xy, key="annPoints"):
    path.parent.mkdir(parents=True, exist_ok=True)
    cell = np.empty((1, 1), object)
    cell[0, 0] = {"location": points_xy, "number": np.uint8(len(points_xy) % 256)}
    scipy.io.savemat(path, {key: cell if key == "image_info" else points_xy})


def shanghaitech(root, part="part_A", labels="ground-truth"):
    for split in ("train", "test"):
        for number, points_xy in [(1, POINTS), (2, NOBODY)]:
            save_image(root / part / f"{split}_data/images/IMG_{number}.jpg")
            save_mat(root / part / f"{split}_data/{labels}/GT_IMG_{number}.mat", points_xy, "image_info")
    return root


def shanghaitech_final(root):
    return shanghaitech(root, "part_B_final", "ground_truth")


def qnrf(root):
    for split in ("Train", "Test"):
        for number, points_xy in [(1, POINTS), (2, NOBODY)]:
            save_image(root / f"UCF-QNRF_ECCV18/{split}/img_{number:04}.jpg")
            save_mat(root / f"UCF-QNRF_ECCV18/{split}/img_{number:04}_ann.mat", points_xy)
    return root


def jhu(root):
    for split in ("train", "val", "test"):
        for number, points_xy in [(1, POINTS), (2, NOBODY)]:
            save_image(root / f"jhu_crowd_v2.0/{split}/images/{number:04}.jpg")
            lines = "".join(f"{x} {y} 9 9 1 0\n" for x, y in points_xy)
            write(root / f"jhu_crowd_v2.0/{split}/gt/{number:04}.txt", lines)
    return root


def nwpu(root):
    for split, first in [("train", 1), ("val", 3), ("test", 5)]:
        write(root / f"{split}.txt", f"{first:04} 1 1\r\n{first + 1:04} 1 0\r\n")
        for number, points_xy in [(first, POINTS), (first + 1, NOBODY)]:
            save_image(root / f"images/{number:04}.jpg")
            if split != "test":
                boxes = np.hstack([points_xy - 2, points_xy + 3]).tolist()
                content = {"img_id": f"{number:04}.jpg", "human_num": len(points_xy), "points": points_xy.tolist()}
                write(root / f"jsons/{number:04}.json", content | {"boxes": boxes})
    return root
