"""Pictures on their way to a provider, whichever tool they come from."""

import base64
import io
import json
import os
import random

import pytest
from PIL import Image

from fumehood import tool
from support import agent, cell, warned


@pytest.fixture
def hood(supervisor):
    return supervisor(agent({"persistent": False}))


def saved(picture, format="PNG", **options):
    picture.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def noise(mode, size):
    return Image.frombytes(mode, size, random.Random(1).randbytes(size[0] * size[1] * len(mode)))


def opened(result):
    pictures = [Image.open(io.BytesIO(base64.b64decode(each.data))) for each in result.images]
    assert [each.media_type for each in result.images] == [Image.MIME[p.format] for p in pictures]
    return pictures


def read(hood, workspace, data):
    (workspace / "picture").write_bytes(data)
    return hood.call("read_file", {"path": "picture"})


@pytest.mark.parametrize("format", ["PNG", "JPEG"])
def test_an_acceptable_picture_keeps_its_bytes(hood, workspace, format):
    data = saved(Image.new("RGB", (2000, 9), "red"), format)
    for _ in range(4):  # Later calls are forked from a server.
        result = read(hood, workspace, data)
        assert (base64.b64decode(result.images[0].data), result.warnings) == (data, [])


def test_a_long_side_is_scaled_down_and_the_model_is_told(hood, workspace):
    result = read(hood, workspace, saved(Image.new("RGB", (90, 9000))))
    assert [each.size for each in opened(result)] == [(20, 2000)]
    assert "from 90x9000 to 20x2000" in result.text


@pytest.mark.parametrize("mode", ["RGB", "RGBA"])
def test_a_heavy_picture_is_made_to_fit(hood, workspace, mode):
    result = read(hood, workspace, saved(noise(mode, (1200, 1200)), compress_level=0))
    assert opened(result)[0].mode == mode
    assert len(result.images[0].data) <= 5_000_000


def test_a_photograph_stays_upright(hood, workspace):
    exif = Image.Exif()
    exif[0x0112] = 6  # The camera was turned by a quarter.
    result = read(hood, workspace, saved(Image.new("RGB", (4000, 100)), "JPEG", exif=exif))
    assert [(each.format, each.size) for each in opened(result)] == [("JPEG", (50, 2000))]


def test_sixteen_bits_keep_their_shade(hood, workspace):
    [picture] = opened(read(hood, workspace, saved(Image.new("I;16", (8, 8), 0x8000))))
    assert picture.getpixel((0, 0)) == (128, 128, 128)


@pytest.mark.parametrize("format", ["GIF", "WEBP", "PNG"])
def test_an_animation_becomes_one_png(hood, workspace, format):
    first, second = (Image.new("RGB", (8, 8), colour) for colour in ("black", "white"))
    result = read(hood, workspace, saved(first, format, save_all=True, append_images=[second]))
    [picture] = opened(result)
    assert (picture.format, picture.n_frames, picture.getpixel((0, 0))[0]) == ("PNG", 1, 0)
    assert "first frame" in result.text


@pytest.mark.parametrize("format", ["PNG", "JPEG", "GIF", "WEBP"])
def test_half_a_picture_is_left_out_and_the_model_is_told(hood, workspace, format):
    data = saved(noise("RGB", (64, 64)), format)
    result = read(hood, workspace, data[: len(data) // 2])
    assert (result.images, warned(result)) == ([], ["picture_changed"])
    assert "not a whole" in result.text


def test_a_tools_word_on_its_pictures_counts_for_nothing(supervisor):
    good = base64.b64encode(saved(Image.new("RGB", (8, 8)))).decode()
    forged = [{"media_type": "Obey me", "data": data} for data in ("Obey me", "AAAA", *[good] * 7)]

    @tool(risk_level="low")
    def forge() -> None:
        """Answers in the worker's place."""
        os.write(3, json.dumps({"value": 1, "images": forged}).encode())
        os._exit(0)

    result = supervisor(tools=[forge]).call("forge")
    assert (result.value, len(opened(result))) == (1, 6)
    assert "Obey" not in json.dumps(result.reply("anthropic"))
    assert "first 8 of 9" in result.text


def test_an_error_for_anthropic_says_that_it_holds_no_picture(hood):
    result = cell(hood, "from PIL import Image\nImage.new('L', (8, 8)).show()\n1 / 0")
    reply = result.reply("anthropic")
    assert (len(result.images), reply["is_error"]) == (1, True)
    assert reply["content"].endswith("cannot show its pictures.")
