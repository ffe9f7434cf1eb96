"""ShanghaiTech Part B, with the paper's settings. Needs a GPU or TPU.

    python main.py --config=configs/shb.py

Published: MAE 7.1, RMSE 12.1.
"""

from ml_collections import ConfigDict

from chs_jax.config.defaults import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.data.datasets = ("shanghaitech/part_b",)
    config.model.stride = 4
    config.loss.max_noise_ratio = 0.05
    config.loss.max_blend = 1.0
    return config
