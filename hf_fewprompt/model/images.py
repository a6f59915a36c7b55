"""Opens users' photos and prepares them for an image backbone, without torchvision."""

import io
import os
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from .errors import FewPromptError, first_line

try:
    from PIL import Image, ImageOps
except ImportError:  # Text models work without it.
    Image = ImageOps = None  # type: ignore[assignment]

MAX_PIXELS = 64_000_000
# Formats that are decoded in this process; EPS, for one, would be handed to Ghostscript.
FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM", "ICO", "AVIF", "HEIF")
_URL = re.compile(r"[a-z][a-z0-9+.-]+://|data:", re.IGNORECASE)


def is_url(source: object) -> bool:
    return isinstance(source, str) and _URL.match(source.strip()) is not None


def load_pixels(source: object, settings: Mapping[str, Any]) -> np.ndarray:
    """A path, bytes or a PIL image, as normalised `[3, height, width]`."""
    picture = _crop(load_picture(source, 4 * max(settings["size"])), settings)
    pixels = (np.asarray(picture, dtype=np.float32) / 255 - settings["mean"]) / settings["std"]
    return pixels.transpose(2, 0, 1).astype(np.float32)


def load_picture(source: object, side: int) -> "Image.Image":
    """Upright, in RGB. A large JPEG is decoded at a smaller scale, which is faster, down to `side` pixels."""
    if Image is None:
        raise ImportError("Images need Pillow: pip install pillow")
    if is_url(source):
        raise FewPromptError("the image is a URL, and URLs are not fetched: download it and give its path")
    named = f"the image {os.fspath(source)!r}" if isinstance(source, str | os.PathLike) else "the image"
    if isinstance(source, str | os.PathLike) and not os.path.isfile(source):
        raise FewPromptError(f"{named} is missing")
    try:
        if isinstance(source, Image.Image):
            return _upright_rgb(source, named)
        with open_picture(io.BytesIO(source) if isinstance(source, bytes) else source) as opened:  # type: ignore[arg-type]
            if opened.width * opened.height <= MAX_PIXELS:
                opened.draft(None, (side, side))
            return _upright_rgb(opened, named)
    except FewPromptError:
        raise
    except Image.DecompressionBombError as error:
        raise _too_large(named) from error
    except (OSError, ValueError, SyntaxError, AttributeError, EOFError, RuntimeError) as error:
        raise FewPromptError(f"{named} is corrupt or not an image ({first_line(error).split(' <')[0]})") from error


def open_picture(file: str | io.BytesIO) -> "Image.Image":
    Image.init()
    if "HEIF" not in Image.OPEN:
        try:
            from pillow_heif import register_heif_opener

            register_heif_opener()
        except ImportError:  # A checkpoint that is used without this package needs it only for HEIC.
            pass
    return Image.open(file, formats=[name for name in FORMATS if name in Image.OPEN])


def _too_large(named: str) -> FewPromptError:
    return FewPromptError(f"{named} is past the limit of {MAX_PIXELS:,} pixels")


def _upright_rgb(picture: "Image.Image", named: str) -> Any:
    """Transparent parts become white."""
    if picture.width * picture.height > MAX_PIXELS:
        raise _too_large(named)
    picture = ImageOps.exif_transpose(picture)
    if picture.mode.startswith("I;16"):  # Converting would clip it to white.
        picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
    if picture.has_transparency_data:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    return picture.convert("RGB")


def _crop(picture: "Image.Image", settings: Mapping[str, Any]) -> Any:
    """As timm's `crop_mode`: "center" cuts the longer side, "border" pads the shorter, and "squash" distorts."""
    size, whole = np.array(settings["size"][::-1]), np.array(picture.size)
    ratios = whole / size
    scale = {"center": ratios.min(), "border": ratios.max(), "squash": ratios}[settings["crop_mode"]]
    scale = scale * min(settings["crop_pct"], 1.0)
    shown = np.minimum(whole, size * scale)
    box = (*((whole - shown) / 2).tolist(), *((whole + shown) / 2).tolist())
    filled = np.maximum(1, (shown / scale).round()).astype(int)
    picture = picture.resize(filled.tolist(), Image.Resampling[settings["interpolation"].upper()], box)
    canvas = Image.new(
        "RGB", size.tolist(), tuple(round(255 * level) for level in np.broadcast_to(settings["mean"], 3))
    )
    canvas.paste(picture, ((size - filled) // 2).tolist())
    return canvas
