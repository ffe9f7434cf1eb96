"""Your own folder of images and labels.

    python main.py --config=configs/custom.py --config.data.source=DIR --config.init_from=bundled

That fine-tunes a model, whatever its architecture. Without init_from, it trains the paper's network with its recipe.
"""

from ml_collections import ConfigDict

from chs_jax.config.defaults import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.data.datasets = ("custom_crowd",)
    if not config.init_from:
        config.loss.max_noise_ratio = 0.05
        config.epochs = 200
    return config
