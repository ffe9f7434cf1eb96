import json
import shutil
import subprocess
import sys

import jax
import numpy as np
import pytest

import chs_jax
from chs_jax.weights.locate import BUNDLED, open_model
from tests.helpers import EXPECTED, ORACLE_HEADS, ROOT, crowd, relative_error
from tests.reference import seeded


def test_a_workdir_and_its_model_folder_hold_the_same_model(demo_run):
    from_checkpoint, from_folder = open_model(demo_run), open_model(demo_run / "model")
    assert from_checkpoint.describe() == from_folder.describe()
    jax.tree.map(np.testing.assert_array_equal, from_checkpoint.variables, from_folder.variables)
    assert {path.name for path in (demo_run / "model").iterdir()} == {"model.json", "weights.safetensors"}


def test_loading_needs_no_training_library_and_suits_another_number_of_devices(
    demo_run, demo_counter, tmp_path, monkeypatch
):
    crowd()[0].save(tmp_path / "crowd.png")
    monkeypatch.setenv("JAX_NUM_CPU_DEVICES", "3")
    program = f"""
import sys, chs_jax
print(chs_jax.load({str(demo_run)!r}, precision="float32").predict({str(tmp_path / "crowd.png")!r}).count)
assert not sys.modules.keys() & {{"tensorflow_datasets", "grain", "optax", "clu", "ml_collections", "torch"}}
"""
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=ROOT)
    assert float(printed) == pytest.approx(demo_counter.predict(crowd()[0]).count, rel=1e-5)


def edit_description(folder, **changes):
    description = json.loads((folder / "model.json").read_text())
    (folder / "model.json").write_text(json.dumps(description | changes))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: edit_description(folder, format_version=3), "Upgrade chs-jax"),
        (lambda folder: edit_description(folder, architecture={}), "do not fit"),
        (lambda folder: edit_description(folder, architecture={"stride": 3}), "description is damaged"),
        (lambda folder: (folder / "weights.safetensors").write_bytes(b"cut"), "incomplete or damaged"),
        (lambda folder: (folder / "model.json").unlink(), "is not a model"),
    ],
)
def test_a_faulty_model_folder_is_explained(untrained, tmp_path, damage, message):
    damage(shutil.copytree(untrained, tmp_path / "model1"))
    with pytest.raises(chs_jax.InputError, match=message):
        chs_jax.load(tmp_path / "model1")


@pytest.mark.parametrize(("name", "prefix"), [("best_model.pth", ""), ("9_ckpt.tar", "module.")])
@pytest.mark.slow
def test_a_converted_checkpoint_matches_the_oracle(chs, tmp_path, name, prefix):
    torch = pytest.importorskip("torch")
    state = {prefix + key: torch.from_numpy(tensor) for key, tensor in seeded.state_dict().items()}
    torch.save({"epoch": 9, "model_state_dict": state} if prefix else state, tmp_path / name)
    assert chs("convert", tmp_path / name, "--stride=2", "--out", tmp_path / "model").status == 0
    model = open_model(tmp_path / "model")
    maps = jax.jit(model.network.apply)(model.variables, seeded.images(1, 64, 96))
    for head, oracle_head in ORACLE_HEADS.items():
        assert relative_error(maps[head], EXPECTED[f"eval/stride2/64x96/{oracle_head}"]) < 1e-4
    assert model.density_scale == 100
    assert "already exists" in chs("convert", tmp_path / name, "--stride=2", "--out", tmp_path / "model").err


@pytest.mark.slow
def test_converting_runs_no_code_from_the_file(chs, tmp_path):
    torch = pytest.importorskip("torch")

    class TouchesAFile:
        def __reduce__(self):
            return open, (str(tmp_path / "touched"), "w")

    torch.save({"model_state_dict": TouchesAFile()}, tmp_path / "model.pth")
    outcome = chs("convert", tmp_path / "model.pth", "--stride=2", "--out", tmp_path / "model")
    assert outcome.status == 1
    assert "unsafe" in outcome.err
    assert not (tmp_path / "touched").exists()


@pytest.mark.parametrize(
    ("version", "filler"), [(2, b"\1"), (1, b"\xff" * 64), (1, bytes(10**6))], ids=["a byte", "NaN", "zeros"]
)
def test_damaged_weights_of_the_right_length_are_refused(tmp_path, version, filler):
    folder = shutil.copytree(BUNDLED, tmp_path / "model")
    if version == 1:
        description = json.loads((folder / "model.json").read_text()) | {"format_version": 1}
        del description["weights_sha256"]
        (folder / "model.json").write_text(json.dumps(description))
    chs_jax.load(folder)
    (folder / "weights.safetensors").write_bytes((folder / "weights.safetensors").read_bytes()[: -len(filler)] + filler)
    with pytest.raises(chs_jax.InputError, match="is damaged"):
        chs_jax.load(folder)
