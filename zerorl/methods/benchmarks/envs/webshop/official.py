"""WebShop's own files. They are indexed once into the cache, where every process then reads them."""

import re
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing
from importlib.util import find_spec
from itertools import product as combinations
from pathlib import Path
from random import Random
from types import SimpleNamespace
from typing import Any

from zerorl.extend import ZerorlError, brief, derive
from zerorl.extend.system import cache_folder, exclusive, replacing, say
from zerorl.methods.benchmarks.envs.webshop.catalogue import Catalogue, Goal, Product, with_price_limit

INDEX_VERSION = 1
EDITIONS = (("items_shuffle.json", "items_ins_v2.json"), ("items_shuffle_1000.json", "items_ins_v2_1000.json"))
"""The products and their attributes, for the whole catalogue and for its first thousand."""
HUMAN_GOALS = "items_human_ins.json"
SHUFFLE_SEED = 233
SPLITS = {"test": slice(500), "validation": slice(500, 1500), "train": slice(1500, None)}
MAX_GOALS = 1_000_000
SPACY_MODEL = "en_core_web_sm"


def official_catalogue(folder: str, goals: str) -> Catalogue:
    files = _files(Path(folder).expanduser(), goals)
    key = derive(INDEX_VERSION, [(str(file.resolve()), file.stat().st_size, file.stat().st_mtime_ns) for file in files])
    with exclusive(cache_folder() / "webshop" / f"{key:016x}.sqlite") as index:
        if not index.exists():
            say(f"Indexing {files[0]} into {index}.")
            with replacing(index) as partial, closing(sqlite3.connect(partial)) as connection:
                _fill(Catalogue(connection), *files)
    return Catalogue(sqlite3.connect(f"{index.absolute().as_uri()}?mode=ro", uri=True, check_same_thread=False))


def noun_finder() -> Callable[[str], list[str]]:
    """WebShop's reward compares the nouns of two titles, as spaCy tags them."""
    if not (find_spec("spacy") and find_spec(SPACY_MODEL)):
        raise ZerorlError(
            f"WebShop's reward needs spaCy. Run pip install spacy, then python -m spacy download {SPACY_MODEL}."
        )
    import spacy

    tag = spacy.load(SPACY_MODEL, exclude=["parser", "ner", "lemmatizer"])
    return lambda title: [token.text.lower() for token in tag(title) if token.pos_ in ("NOUN", "PROPN")]


def _files(folder: Path, goals: str) -> list[Path]:
    folder = folder / "data" if (folder / "data").is_dir() else folder
    names = next((pair for pair in EDITIONS if (folder / pair[0]).is_file()), EDITIONS[0])
    files = [folder / name for name in (*names, *[HUMAN_GOALS] * (goals == "human"))]
    if missing := [file for file in files if not file.is_file()]:
        raise ZerorlError(f"{missing[0]} is not there. Set webshop.folder to where WebShop's setup.sh put its data.")
    return files


def _fill(catalogue: Catalogue, products_file: Path, attributes_file: Path, human_file: Path | None = None) -> None:
    labels, written = dict(_stream(attributes_file, by_key=True)), dict(_stream(human_file, True) if human_file else ())
    rng, seen, goals = Random(0), set(), list[Goal]()
    catalogue.create()
    for number, row in enumerate(_stream(products_file, by_key=False), 1):
        try:
            if (asin := row["asin"]) == "nan" or len(asin) > 10 or asin in seen:  # WebShop leaves these out too.
                continue
            seen.add(asin)
            catalogue.add_product(product := _product(row, labels.get(asin, {}), rng))
            wishes = _human(written.get(asin, ())) if human_file else _templated(product, labels.get(asin, {}))
            goals += [with_price_limit(product, *wish, rng) for wish in wishes]
        except (KeyError, TypeError, AttributeError, ValueError) as error:
            raise ZerorlError(f"In {products_file}, product {number} is not in WebShop's form: {error!r}.") from error
        if len(goals) > MAX_GOALS:
            raise ZerorlError(f"{products_file} has over {MAX_GOALS:,} goals, the limit. Set webshop.goals=human.")
    Random(SHUFFLE_SEED).shuffle(goals)
    for split, part in SPLITS.items():
        catalogue.add_goals(split, goals[part])


def _stream(file: Path, by_key: bool) -> Iterator[Any]:
    """The members of a JSON object or list, one at a time, since the whole catalogue takes 5 GB."""
    import ijson

    try:
        with file.open(encoding="utf-8-sig") as opened:
            text = SimpleNamespace(read=lambda size: opened.read(size).encode())  # ijson wants bytes.
            members = ijson.kvitems(text, "", use_float=True) if by_key else ijson.items(text, "item", use_float=True)
            yield next(members)
            yield from members
    except StopIteration:
        raise ZerorlError(f"{file} should hold a JSON {'object' if by_key else 'list'} that is not empty.") from None
    except (ijson.JSONError, UnicodeError) as error:
        raise ZerorlError(f"{file} is not valid JSON in UTF-8: {brief(error)}.") from error


def _product(row: dict[str, Any], labels: dict[str, Any], rng: Random) -> Product:
    """A product with a range of prices costs one that is drawn from the range, and one with no price costs 100."""
    prices = [float(re.sub(r"[^\d.]", "", part)) for part in (row.get("pricing") or "").split("$")[1:3]] or [100.0]
    features, options = row["small_description"], row["customization_options"] or {}
    return Product(
        asin=row["asin"],
        title=row["name"],
        query=row["query"].lower().strip(),
        categories=[part.strip() for part in row["product_category"].split("›")],
        price=round(rng.uniform(prices[0], prices[-1]), 2),
        attributes=labels.get("attributes", []),
        options={
            name.lower(): [choice["value"].strip().replace("/", " | ").lower() for choice in choices]
            for name, choices in options.items()
            if choices is not None
        },
        features=features if isinstance(features, list) else [features],
        description=row["full_description"],
    )


Wish = tuple[str, list[str], list[str]]
"""An instruction, with the attributes and the options that it asks for."""


def _human(instructions: Any) -> Iterator[Wish]:
    for said in instructions:
        if said["instruction_attributes"]:
            yield said["instruction"].strip("."), said["instruction_attributes"], said["instruction_options"]


def _templated(product: Product, labels: dict[str, Any]) -> Iterator[Wish]:
    """WebShop's synthetic goals: one for each way of choosing the product's options."""
    names = sorted(product.options)
    for values in combinations(*(product.options[name] for name in names)) if labels.get("instruction") else ():
        chosen = ", and ".join(f"{name}: {value}" for name, value in zip(names, values, strict=True))
        yield labels["instruction"] + (chosen and f" with {chosen}"), labels["instruction_attributes"], list(values)
