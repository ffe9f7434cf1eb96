"""The first stage of the bundled model: a small CHS-Net on ShanghaiTech A and B together.

    python main.py --config=configs/compact.py

docs/model.md says why it differs from the paper's, and how long it takes.
"""

from ml_collections import ConfigDict

from chs_jax.config.defaults import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.data.datasets = ("shanghaitech/part_a", "shanghaitech/part_b")
    config.data.first_side = 768
    config.data.sigma = 8.0
    config.data.crop = 448
    config.data.min_scale = 0.6
    config.data.max_scale = 1.6
    config.data.blank_probability = 0.02
    config.data.person_probability = 0.5
    config.model.encoder = "resnet18"
    config.model.frozen_stages = 2
    config.model.stride = 8
    config.model.head_width = 128
    config.model.head_depth = 2
    config.model.feedforward_width = 256
    config.model.regressor_widths = (64, 32)
    config.model.dropout = 0.0
    config.model.gradient_leak = 0.1
    config.loss.density_scale = 10.0
    config.loss.max_noise_ratio = 0.0
    config.loss.pooled_weight = 0.5
    config.loss.pooled_sides = (64, 224)
    config.optimizer.rule = "muon"
    config.optimizer.learning_rate = 1.5e-3
    config.optimizer.final_rate_ratio = 0.02
    config.optimizer.l2 = 0.0
    config.optimizer.warmup_epochs = 0.5
    config.optimizer.max_gradient_norm = 1.0
    config.optimizer.average_decay = 0.998
    config.optimizer.freeze_statistics_at = 0.25
    config.licence = "Trained on photos that carry no stated licence or allow only research, so for research use only."
    config.batch_size = 6
    config.epochs = 70
    config.eval_every_epochs = 10
    config.eval_from_epoch = 50
    return config
