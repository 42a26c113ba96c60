"""A shop's products and goals in SQLite, whose full-text index ranks by BM25 as WebShop's Lucene does."""

import json
import re
import sqlite3
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from random import Random

MAX_RESULTS = 50
MAX_QUERY_WORDS = 64


@dataclass(frozen=True)
class Product:
    asin: str
    title: str
    query: str
    """The search under which the product was collected, which says roughly what it is."""
    categories: list[str]
    price: float
    attributes: list[str]
    """They count in the reward, and are never shown."""
    options: dict[str, list[str]]
    features: list[str]
    description: str


@dataclass(frozen=True)
class Goal:
    asin: str
    """The product for which the instruction was written. Others may meet it as well."""
    instruction: str
    attributes: list[str]
    options: list[str]
    price_limit: float


def with_price_limit(
    product: Product, instruction: str, attributes: list[str], options: list[str], rng: Random
) -> Goal:
    """As in WebShop, the limit is the higher of two of the next four multiples of ten dollars, if there are two."""
    above = [limit for limit in range(10, 1000, 10) if limit > product.price][:4]
    if len(above) < 2:
        return Goal(product.asin, instruction, attributes, options, 1_000_000)
    limit = max(rng.sample(above, 2))
    return Goal(product.asin, f"{instruction}, and price lower than {limit:.2f} dollars", attributes, options, limit)


class Catalogue:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self.connection = connection

    def create(self) -> None:
        self.connection.executescript(
            "CREATE TABLE products (asin TEXT UNIQUE, product TEXT);"
            "CREATE TABLE goals (split TEXT, number INTEGER, goal TEXT, PRIMARY KEY (split, number));"
            "CREATE VIRTUAL TABLE words USING fts5(text, content='', tokenize='porter unicode61');"
        )

    def add_product(self, product: Product) -> None:
        row = self.connection.execute("INSERT INTO products VALUES (?, ?)", (product.asin, json.dumps(asdict(product))))
        options = [f"{name} {' '.join(values)}" for name, values in product.options.items()]
        text = " ".join([product.title, product.description, *product.features[:1], *options])
        self.connection.execute("INSERT INTO words (rowid, text) VALUES (?, ?)", (row.lastrowid, _storable(text)))

    def add_goals(self, split: str, goals: Iterable[Goal]) -> None:
        rows = ((split, number, json.dumps(asdict(goal))) for number, goal in enumerate(goals))
        self.connection.executemany("INSERT INTO goals VALUES (?, ?, ?)", rows)
        self.connection.commit()

    def goal_count(self, split: str) -> int:
        return self.connection.execute("SELECT COUNT(*) FROM goals WHERE split = ?", (split,)).fetchone()[0]

    def goal(self, split: str, number: int) -> Goal:
        found = self.connection.execute("SELECT goal FROM goals WHERE split = ? AND number = ?", (split, number))
        return Goal(**json.loads(found.fetchone()[0]))

    def product(self, asin: str) -> Product:
        found = self.connection.execute("SELECT product FROM products WHERE asin = ?", (asin,))
        return Product(**json.loads(found.fetchone()[0]))

    def search(self, text: str) -> list[Product]:
        """The products that have any of the words. Each word is quoted, so that none is read as an operator."""
        words = list(dict.fromkeys(re.findall(r"[^\W_]+", text)))[:MAX_QUERY_WORDS]
        found = self.connection.execute(
            "SELECT product FROM (SELECT rowid AS id, rank FROM words WHERE words MATCH ? ORDER BY rank, id LIMIT ?) "
            "JOIN products ON products.rowid = id ORDER BY rank, id",
            (" OR ".join(f'"{word}"' for word in words) or '""', MAX_RESULTS),
        )
        return [Product(**json.loads(row)) for (row,) in found]


def _storable(text: str) -> str:
    return text.encode(errors="replace").decode()
