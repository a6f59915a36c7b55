import io
import json
import shutil

import numpy as np
import pillow_heif
import pytest
import timm
from PIL import Image

from hf_fewprompt import FewPromptError, FewPromptModel
from hf_fewprompt.model.images import load_pixels
from hf_fewprompt.model.rows import as_photo

from .. import tiny

SETTINGS = {"size": [16, 16], "crop_pct": 1.0, "crop_mode": "center", "interpolation": "bilinear"}
SETTINGS |= {"mean": [0, 0, 0], "std": [1, 1, 1]}
ORANGE = (255, 102, 0)


def encoded(picture, kind, **options):
    buffer = io.BytesIO()
    if kind == "HEIF":  # Registering its plugin is left to the code under test.
        pillow_heif.from_pillow(picture).save(buffer, **options)
    else:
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
        (encoded(filled("RGB", ORANGE), "AVIF"), ORANGE),
        (encoded(filled("RGB", ORANGE), "HEIF"), ORANGE),
        ({"bytes": encoded(filled("RGB", ORANGE), "PNG"), "path": None}, ORANGE),
        (filled("RGB", ORANGE), ORANGE),
    ],
    ids=[
        "grey",
        "16-bit",
        "cmyk",
        "transparent",
        "palette",
        "transparent palette",
        "animated",
        "webp",
        "avif",
        "heic",
        "cell",
        "pil",
    ],
)
def test_every_kind_of_image_shows_its_colour(source, colour):
    assert np.allclose(load_pixels(as_photo(source), SETTINGS).mean((1, 2)) * 255, colour, atol=4)


@pytest.mark.parametrize(("kind", "quality"), [("PNG", {}), ("HEIF", {"quality": -1, "chroma": 444})])
def test_exif_rotation_is_undone(kind, quality):
    upright, exif = tiny.photo("red"), Image.Exif()
    exif[0x0112] = 6
    sideways = encoded(upright.rotate(90, expand=True), kind, exif=exif.tobytes(), **quality)
    assert np.allclose(load_pixels(sideways, SETTINGS), load_pixels(upright, SETTINGS), atol=0.01)


@pytest.mark.parametrize("size", [(384, 256), (256, 512)])
@pytest.mark.parametrize("crop_mode", ["center", "squash", "border"])
def test_pixels_match_timms_own_transform(crop_mode, size):
    picture = Image.merge("RGB", [Image.radial_gradient("L"), Image.linear_gradient("L"), Image.radial_gradient("L")])
    picture = picture.resize(size)
    shared = {"crop_pct": 0.875, "interpolation": "bicubic", "mean": (0.4, 0.5, 0.6), "std": (0.2, 0.3, 0.4)}
    shared["crop_mode"] = crop_mode
    expected = timm.data.create_transform(112, **shared)(picture).numpy()
    assert np.abs(load_pixels(picture, {"size": [112, 112], **shared}) - expected).max() < 0.05


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("nowhere.jpg", "is missing"),
        ("http://127.0.0.1/a.jpg", "URLs are not fetched"),
        (b"not a picture", "corrupt"),
        (encoded(tiny.photo("red"), "PNG")[:300], "corrupt"),
        (encoded(tiny.photo("red"), "HEIF")[:600], "corrupt"),
        # The header alone: it must be refused before any pixel is decoded.
        (b"P5 9000 9000 255\n", "past the limit of 64,000,000 pixels"),
        (b"P5 90000 90000 255\n", "past the limit"),
    ],
    ids=["missing", "url", "junk", "cut short", "heic cut short", "large", "huge"],
)
def test_an_unusable_image_is_refused_by_cause(source, cause):
    with pytest.raises(FewPromptError, match=cause):
        load_pixels(source, SETTINGS)


def test_a_backbones_crop_mode_is_kept_unless_the_model_was_trained_without_it(make_model, image_backbone, tmp_path):
    def edit_config(folder, change):
        config = json.loads((folder / "config.json").read_text())
        change(config)
        (folder / "config.json").write_text(json.dumps(config))

    def pixels(model):
        return model.processor("a", images=tiny.photo("red", size=(90, 30)))["pixel_values"]

    padding = shutil.copytree(image_backbone, tmp_path / "timm")
    edit_config(padding, lambda config: config["pretrained_cfg"].update(crop_mode="border"))
    make_model(method="hybrid", image_backbone=padding).save_pretrained(tmp_path / "out")
    assert pixels(FewPromptModel.from_pretrained(tmp_path / "out"))[0, :, 0].abs().max() < 0.01
    edit_config(tmp_path / "out", lambda config: config.update(format_version=1))
    edit_config(tmp_path / "out", lambda config: config["vision_config"].pop("image_settings"))
    assert pixels(FewPromptModel.from_pretrained(tmp_path / "out")).equal(pixels(make_model(mixed=True)))


def test_the_papers_nf_resnet_50_works(make_model, tmp_path):
    image_backbone = tiny.save_image_backbone(tmp_path, "nf_resnet50")
    model = tiny.perturb(make_model(method="hybrid", image_backbone=image_backbone))
    red, blue = tiny.logits(model, ["a", "a"], None, [tiny.photo("red"), tiny.photo("blue")])
    assert model.prompt.image.narrow.in_features == 2048
    assert (red - blue).abs().max() > 1e-6
