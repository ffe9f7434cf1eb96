"""CHS-Net's two heads on a frozen DINOv2, trained on many kinds of scene.

    python main.py --config=configs/accurate.py --config.data.source=DOWNLOADS

This is the recipe of the accurate model. docs/datasets.md lists the downloads, and docs/model.md gives the reasons.
"""

from ml_collections import ConfigDict

from chs_jax.config.defaults import default_config

# Crops of each image.
MIXTURE = {
    "shanghaitech/part_a": 64.0,
    "shanghaitech/part_b": 26.0,
    "scut_head": 1.0,
    "beijing_brt": 0.6,
    "hard_hats": 0.8,
    "coco_sample": 8.0,
    "flower_photos": 0.7,
    "textures": 0.7,
}


def get_config() -> ConfigDict:
    config = default_config()
    config.data.datasets = tuple(MIXTURE)
    config.data.weights = tuple(MIXTURE.values())
    config.data.fixed_crops = True
    config.data.first_side = 768
    config.data.enlarge_crowded = True
    config.data.sigma = 8.0
    config.data.crop = 266
    config.data.min_scale = 0.6
    config.data.max_scale = 1.8
    config.data.grey_probability = 0.08
    config.data.light_probability = 0.15
    config.data.blur_probability = 0.1
    config.data.compression_probability = 0.1
    config.data.blank_probability = 0.005
    config.data.person_probability = 0.6
    config.model.encoder = "dinov2_small"
    config.model.stride = 7
    config.model.neck_size = 1
    config.model.feature_dropout = 0.2
    config.model.head_width = 128
    config.model.head_depth = 1
    config.model.attention_heads = 1
    config.model.feedforward_width = 256
    config.model.regressor_widths = (32,)
    config.model.dropout = 0.0
    config.model.gradient_leak = 0.1
    config.loss.density_scale = 10.0
    config.loss.max_noise_ratio = 0.0
    config.loss.squared_weight = 0.05
    config.loss.pooled_weight = 0.5
    config.loss.pooled_sides = (28, 56, 133, 266)
    config.optimizer.rule = "muon"
    config.optimizer.learning_rate = 1.5e-3
    config.optimizer.final_rate_ratio = 0.02
    config.optimizer.cosine_epochs = 10
    config.optimizer.l2 = 0.0
    config.optimizer.warmup_epochs = 0.1
    config.optimizer.max_gradient_norm = 1.0
    config.optimizer.average_decay = 0.999
    config.optimizer.freeze_statistics_at = 2.5 / 7
    config.licence = "Trained on photos that carry no stated licence or allow only research, so for research use only."
    config.batch_size = 16
    config.epochs = 7
    config.eval_from_epoch = 7
    return config
