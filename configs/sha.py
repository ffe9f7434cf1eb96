"""ShanghaiTech Part A, with the paper's settings. Needs a GPU or TPU.

    python main.py --config=configs/sha.py

Published: MAE 59.2, RMSE 97.8.
"""

from ml_collections import ConfigDict

from chs_jax.config.defaults import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.data.datasets = ("shanghaitech/part_a",)
    config.model.stride = 2
    config.loss.max_noise_ratio = 0.1
    config.loss.max_blend = 1.0
    return config
