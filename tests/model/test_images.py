import io

import numpy as np
import pytest
import timm
from PIL import Image

from hf_fewprompt import FewPromptError
from hf_fewprompt.model.images import load_pixels

from .. import tiny

SETTINGS = {"size": [16, 16], "crop_pct": 1.0, "interpolation": "bilinear", "mean": [0, 0, 0], "std": [1, 1, 1]}
ORANGE = (255, 102, 0)


def encoded(picture, kind, **options):
    buffer = io.BytesIO()
    picture.save(buffer, kind, **options)
    return buffer.getvalue()


def filled(mode, colour):
    return Image.new(mode, (20, 30), colour)


@pytest.mark.parametrize(
    ("source", "colour"),
    [
        (encoded(filled("L", 102), "JPEG"), (102, 102, 102)),
        (encoded(filled("I;16", 102 * 257), "PNG"), (102, 102, 102)),
        (encoded(filled("RGB", ORANGE).convert("CMYK"), "JPEG"), ORANGE),
        (encoded(filled("RGBA", (0, 0, 0, 0)), "PNG"), (255, 255, 255)),
        (encoded(filled("RGB", ORANGE).convert("P"), "PNG"), ORANGE),
        (encoded(filled("P", 0), "GIF", transparency=0), (255, 255, 255)),
        (encoded(filled("RGB", ORANGE), "GIF", save_all=True, append_images=[filled("RGB", "blue")]), ORANGE),
        (encoded(filled("RGB", ORANGE), "WEBP"), ORANGE),
        ({"bytes": encoded(filled("RGB", ORANGE), "PNG"), "path": None}, ORANGE),
        (filled("RGB", ORANGE), ORANGE),
    ],
    ids=["grey", "16-bit", "cmyk", "transparent", "palette", "transparent palette", "animated", "webp", "cell", "pil"],
)
def test_every_kind_of_image_shows_its_colour(source, colour):
    assert np.allclose(load_pixels(source, SETTINGS).mean((1, 2)) * 255, colour, atol=4)


def test_exif_rotation_is_undone():
    upright, exif = tiny.photo("red"), Image.Exif()
    exif[0x0112] = 6
    sideways = encoded(upright.rotate(90, expand=True), "PNG", exif=exif)
    assert np.array_equal(load_pixels(sideways, SETTINGS), load_pixels(upright, SETTINGS))


def test_pixels_match_timms_own_transform():
    picture = Image.merge("RGB", [Image.radial_gradient("L"), Image.linear_gradient("L"), Image.radial_gradient("L")])
    picture = picture.resize((384, 256))
    shared = {"crop_pct": 0.875, "interpolation": "bicubic", "mean": (0.4, 0.5, 0.6), "std": (0.2, 0.3, 0.4)}
    expected = timm.data.create_transform(112, **shared)(picture).numpy()
    assert np.abs(load_pixels(picture, {"size": [112, 112], **shared}) - expected).max() < 0.05


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("nowhere.jpg", "is missing"),
        ("http://127.0.0.1/a.jpg", "URLs are not fetched"),
        (b"not a picture", "corrupt"),
        (encoded(tiny.photo("red"), "PNG")[:300], "corrupt"),
        # The header alone: it must be refused before any pixel is decoded.
        (b"P5 9000 9000 255\n", "past the limit of 64,000,000 pixels"),
        (b"P5 90000 90000 255\n", "past the limit"),
    ],
    ids=["missing", "url", "junk", "cut short", "large", "huge"],
)
def test_an_unusable_image_is_refused_by_cause(source, cause):
    with pytest.raises(FewPromptError, match=cause):
        load_pixels(source, SETTINGS)


def test_the_papers_nf_resnet_50_works(make_model, tmp_path):
    image_backbone = tiny.save_image_backbone(tmp_path, "nf_resnet50")
    model = tiny.perturb(make_model(method="hybrid", image_backbone=image_backbone))
    red, blue = tiny.logits(model, ["a", "a"], None, [tiny.photo("red"), tiny.photo("blue")])
    assert model.prompt.image.narrow.in_features == 2048
    assert (red - blue).abs().max() > 1e-6
