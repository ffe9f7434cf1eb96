from PIL import Image

from tests.builders import miniatures


def test_prepare_prints_what_it_found_and_draws_samples(chs, tmp_path):
    flags = [
        "--config=nwpu",
        "--config.data.source",
        miniatures.nwpu(tmp_path / "raw"),
        f"--config.data.cache={tmp_path}",
    ]
    (found,) = chs("prepare", *flags, "--json").lines
    assert found["train"] == found["validation"] == {"images": 2, "heads": 5, "outside": 1, "repeats": 1}
    assert (found["unlabelled"]["images"], found["unlabelled"]["heads"]) == (2, None)
    outcome = chs("prepare", *flags, "--samples", tmp_path / "samples")
    assert outcome.out.splitlines()[1].split() == ["train", "2", "5", "1", "1"]
    assert [Image.open(path).width for path in (tmp_path / "samples").iterdir()] == [683] * 4
