import re
import shutil

import pytest

from chs_jax.config.defaults import default_config
from chs_jax.config.loading import SHIPPED, flatten, load_config
from chs_jax.weights.locate import BUNDLED
from tests.helpers import ROOT, write


@pytest.mark.parametrize(
    ("name", "stride", "ratio", "blend"), [("sha", 2, 0.1, 1), ("shb", 4, 0.05, 1), ("qnrf", 4, 0.05, 0.5)]
)
def test_the_paper_s_settings(name, stride, ratio, blend):
    config = load_config(str(ROOT / "configs" / f"{name}.py"))
    assert (config.model.stride, config.loss.max_noise_ratio, config.loss.max_blend) == (stride, ratio, blend)
    assert (config.epochs, config.data.crop, config.optimizer.learning_rate) == (1000, 512, 4e-5)


def test_every_shipped_config_loads_by_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(BUNDLED, "runs/compact")  # Where `scenes` starts from.
    names = {path.stem for path in SHIPPED.glob("*.py")}
    assert names >= {"sha", "shb", "qnrf", "jhu", "nwpu", "custom", "demo"}
    assert all(load_config(name).data.datasets for name in names)


def test_overrides_take_their_key_s_type():
    overrides = {
        "batch_size": "16",
        "data.source": "12",
        "model.regressor_widths": "(8, 4)",
        "data.ignore_exif": "True",
    }
    config = load_config("sha", overrides)
    assert [config[key] for key in overrides] == [16, "12", (8, 4), True]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("epoch=3", "no config key 'epoch'. Did you mean 'epochs'"),
        ("stride=4", "Did you mean 'model.stride'"),
        ("model=big", "no config key 'model'"),
        ("epochs=many", "epochs must be a whole number"),
        ("epochs=0", "epochs must be over 0"),
        ("model.stride=3", "model.stride must be one of"),
        ("model.encoder=vgg19", "model.encoder must be one of"),
        ("model.attention_heads=3", "model.attention_heads must divide"),
        ("data.crop=100", "data.crop must be a positive multiple of 16"),
        ("data.sigma=-1", "data.sigma must be over 0"),
        ("loss.max_noise_ratio=1.5", "loss.max_noise_ratio must be from 0 to 1"),
        ("optimizer.learning_rate=nan", "optimizer.learning_rate must be over 0"),
        ("select_on=train", "select_on must be"),
        ("init_from=nowhere", "nowhere is not a model"),
        ("data.source=nowhere", "Found no shanghaitech data in nowhere. Download"),
    ],
)
def test_mistakes_are_refused_before_any_work(chs, tmp_path, override, message):
    outcome = chs("--config=sha", f"--workdir={tmp_path / 'run'}", f"--config.{override}")
    assert (outcome.status, outcome.out) == (1, "")
    assert message in outcome.err
    assert not (tmp_path / "run").exists()


def test_a_mistyped_key_in_a_config_file_is_refused(chs, tmp_path):
    source = (SHIPPED / "sha.py").read_text().replace("model.stride", "model.strid")
    assert "strid" in chs(f"--config={write(tmp_path / 'mine.py', source)}").err


OWN_CONFIG = """
from configs import custom

def get_config():
    config = custom.get_config()
    config.init_from = "bundled"
    config.data.sigma = 15.0
    config.optimizer.learning_rate = 4e-5
    return config
"""


def test_what_the_user_sets_wins_over_fine_tuning_even_where_it_equals_the_default(tmp_path):
    config = load_config(str(write(tmp_path / "mine.py", OWN_CONFIG)), {"loss.pooled_weight": "0"})
    assert (config.data.sigma, config.optimizer.learning_rate, config.loss.pooled_weight) == (15, 4e-5, 0)
    assert (config.model.encoder, config.loss.pooled_sides, config.epochs) == ("resnet18", (64, 224), None)
    assert default_config().model.encoder == "vgg16"


def test_only_the_user_s_own_labels_get_the_short_recipe():
    config = load_config("sha", {"init_from": "bundled"})
    assert (config.epochs, config.select_on, config.optimizer.freeze_statistics_at) == (1000, "validation", 0)
    assert load_config("custom").epochs == 200


def test_every_key_is_documented():
    documented = set(re.findall(r"`([a-z_0-9.]+)`", (ROOT / "docs" / "config.md").read_text()))
    assert set(flatten(default_config())) - documented == set()
