"""Your own folder of images and labels, with the paper's recipe.

    python main.py --config=configs/custom.py --config.data.source=DIR

With --config.init_from=MODEL, it fine-tunes that model, whatever its architecture.
"""

from ml_collections import ConfigDict

from chs_jax.config.defaults import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.data.datasets = ("custom_crowd",)
    config.loss.max_noise_ratio = 0.05
    config.epochs = 200
    return config
