"""What a poor camera does to a picture: bad light, blur, too much sharpening, and compression."""

import io

import numpy as np
from PIL import Image, ImageFilter, ImageOps


def relit(picture: Image.Image, rng: np.random.Generator) -> Image.Image:
    """From night to slight overexposure, with another contrast, a colour cast, and at times a sensor's noise."""
    gain, gamma = np.exp(rng.uniform(np.log([0.1, 0.6]), np.log([1.5, 1.8])))
    values = 255 * gain * rng.uniform(0.85, 1.15, 3) * (np.asarray(picture, np.float32) / 255) ** gamma
    values += rng.choice([0, 1, 3]) * rng.standard_normal(values.shape, np.float32)
    return Image.fromarray(values.round().clip(0, 255).astype(np.uint8))


def blurred(picture: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Out of focus, or enlarged from fewer pixels."""
    if rng.random() < 0.5:
        return picture.filter(ImageFilter.GaussianBlur(rng.uniform(0.4, 1.6)))
    small_wh = np.ceil(np.multiply(picture.size, rng.uniform(0.35, 0.9))).astype(int).tolist()
    return picture.resize(small_wh, Image.Resampling.BILINEAR).resize(picture.size, Image.Resampling.BICUBIC)


def sharpened(picture: Image.Image, rng: np.random.Generator) -> Image.Image:
    """With more contrast and harder edges, as phones and news photos have. Resampling a crop only softens it."""
    stretched = ImageOps.autocontrast(picture, cutoff=rng.uniform(0, 12), preserve_tone=True)
    return stretched.filter(ImageFilter.UnsharpMask(rng.uniform(0.7, 2), percent=int(rng.integers(250)), threshold=0))


def compressed(picture: Image.Image, rng: np.random.Generator) -> Image.Image:
    buffer = io.BytesIO()
    picture.save(buffer, "JPEG", quality=int(rng.integers(10, 70)))
    return Image.open(buffer).convert("RGB")
