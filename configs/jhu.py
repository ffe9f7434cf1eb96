"""JHU-Crowd++. Needs a GPU or TPU.

    python main.py --config=configs/jhu.py

The paper has no run on it, so these are its settings for UCF-QNRF.
"""

from ml_collections import ConfigDict

from chs_jax.config.defaults import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.data.datasets = ("jhu_crowd",)
    config.model.stride = 4
    config.loss.max_noise_ratio = 0.05
    config.loss.max_blend = 0.5
    return config
