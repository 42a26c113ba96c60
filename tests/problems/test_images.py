"""Images in users' tables, and on pages. `methods/test_vision.py` has the models that read them."""

import io

import datasets
import numpy as np
import pytest
from PIL import Image

import zerorl
from zerorl import ZerorlError
from zerorl.experiment.preparation import problems_of
from zerorl.report.markup import illustrated, passage
from zerorl.system import images
from zerorl.system.images import REFERENCE, open_image, store_image, with_images

from support.harness import write_lines

COLOURS = ["red", "green", "blue"]


def plain(colour, size=(8, 6), mode="RGB"):
    return Image.new(mode, size, colour)


def saved(image, kind="PNG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def seen(text):
    return [open_image(name) for name in REFERENCE.findall(text)]


def rows(cells, column="image", question="How many?"):
    return [{column: cell, "question": question, "answer": 3} for cell in cells]


def test_the_same_pixels_are_the_same_image_however_they_were_saved(tmp_path):
    red = plain("red")
    red.save(tmp_path / "red.bmp")
    forms = [red, np.array(red), saved(red), saved(red.convert("P"), "GIF"), saved(red, "TIFF"), tmp_path / "red.bmp"]
    assert len(set(map(store_image, [*forms, saved(red.convert("RGBA")), saved(red, "WEBP", lossless=True)]))) == 1
    assert len({store_image(image) for image in (red, plain("red", (6, 8)), plain("blue"))}) == 3


def test_an_image_is_upright_and_white_where_it_is_transparent():
    (exif := Image.Exif())[0x0112] = 6
    assert seen(store_image(saved(plain("red"), "JPEG", exif=exif)))[0].size == (6, 8)
    assert seen(store_image(plain((0, 0, 0, 0), mode="RGBA")))[0].getpixel((0, 0)) == (255, 255, 255)


def test_images_take_the_places_that_the_text_marks():
    red, blue = store_image(plain("red")), store_image(plain("blue"))
    assert with_images("Is <image> like <image>?", [plain("red"), plain("blue")]) == f"Is {red} like {blue}?"
    assert with_images("Alike?", [red, blue]) == f"{red}{blue}Alike?"
    assert with_images("What does <image> mean in HTML?", []) == "What does <image> mean in HTML?"


@pytest.mark.parametrize("form", ["list", "dataset", "undecoded", "frame", "parquet", "verl", "files"])
def test_one_question_about_three_images_is_three_problems(form, tmp_path, tiny_spec):
    source, table = tmp_path / "t.parquet", datasets.Dataset.from_list(rows(map(plain, COLOURS)))
    if form == "parquet":
        table.to_parquet(source)
    elif form == "verl":
        prompt = [{"role": "user", "content": "<image>How many?"}]
        cells = [[{"bytes": saved(plain(colour)), "path": None}] for colour in COLOURS]
        verl = [{"prompt": prompt, "images": cell, "reward_model": {"ground_truth": "3"}} for cell in cells]
        datasets.Dataset.from_list(verl).to_parquet(source)
    elif form == "files":
        for colour in COLOURS:
            plain(colour).save(tmp_path / f"{colour} é.png")
        source = write_lines(tmp_path / "t.jsonl", rows(f"{colour} é.png" for colour in COLOURS))
    else:
        undecoded = table.cast_column("image", datasets.Image(decode=False))
        source = {"list": list(table), "dataset": table, "undecoded": undecoded, "frame": table.to_pandas()}[form]
    spec = tiny_spec({"data.source": source, "data.levels": None, "data.images": True})
    for problems in (zerorl.load_problems(given, images=True) for given in (source, spec.data.source)):
        assert [p.question for p in problems] == [f"{store_image(plain(colour))}How many?" for colour in COLOURS]
        assert not any({"image", "images"} & set(p.extra) for p in problems)


def test_a_row_that_lacks_its_question_or_its_image_does_not_pass_in_silence():
    table = [
        *rows([plain("red"), None]),
        *rows([plain("green")], question=""),
        *rows([plain("blue")], "img", "<image>"),
    ]
    problems = zerorl.load_problems(table)
    assert [len(seen(problem.question)) for problem in problems] == [1, 0, 1]
    assert "no image, though other rows have one" in str(problems)
    assert [reason for stage in problems.stages for _, reason in stage.rows] == ["no question"]


def test_a_model_that_reads_only_text_leaves_the_column_alone(tiny_spec, tmp_path):
    table = [{"image": plain("red"), "question": f"What is {n} + 1?", "answer": n + 1} for n in range(10)]
    train, _ = problems_of(tiny_spec({"data.source": table, "data.levels": None}))
    assert all(p.question.startswith("What is") for p in train)
    assert "not used, and kept in problem.extra: 'image'" in train.remarks
    assert all(map(seen, (p.question for p in zerorl.load_problems(table))))
    assert zerorl.load_problems(rows(["missing.png"]))[0].question == "How many?"


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("missing.png", "No such file"),
        ("https://example.org/a.png", "is the address"),
        ({"bytes": b"%!PS-Adobe-3.0 EPSF-3.0"}, "not in any of the formats"),
        ({"bytes": saved(Image.effect_noise((64, 64), 50))[:-200]}, "truncated"),
        ({"bytes": saved(plain("red"), "GIF", save_all=True, append_images=[plain("blue")])}, "several frames"),
        (plain(300, mode="I;16"), "more than 8 bits"),
        (plain("red", (101, 100)), "the limit is 10,000"),
        (7, "cannot be read"),
        ([plain("red"), plain("blue")], "has 1 of <image>, and the images are 2"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_image_that_cannot_be_used_is_refused_with_its_row(cell, message, monkeypatch):
    monkeypatch.setattr(images, "MAX_PIXELS", 10_000)
    with pytest.raises(ZerorlError, match=f"row 1: .*{message}"):
        zerorl.load_problems(rows([plain("red"), cell], "figure", "<image>How many?"), columns={"image": "figure"})


def test_a_page_shows_the_image_and_all_else_stays_text():
    text = f"{store_image(plain('red'))}<img src=x onerror=alert(1)> $x^2$ <image:0000000000000>"
    for html in (illustrated(text), illustrated(passage(text))):
        assert html.count("<img") == html.count('src="data:image/webp;base64,') == 1
        assert "&lt;img src=x" in html and "[the image 0000000000000 is missing]" in html
