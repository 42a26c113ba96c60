"""A made-up catalogue, for those who do not have WebShop's. Scores on it are not WebShop scores."""

import sqlite3
from random import Random

from zerorl.methods.benchmarks.envs.webshop.catalogue import Catalogue, Goal, Product, with_price_limit

PRODUCTS = 1200
HELD_OUT = 200
"""The products for which the goals of `test` are written. No training goal is written for one of them."""
BRANDS = ("Alder", "Brisk", "Corvo", "Dunmore", "Elmway", "Fenn", "Garnet", "Halden")
COLOURS = ("black", "blue", "green", "orange", "purple", "red", "white", "yellow")
SIZES = ("small", "medium", "large")
DEPARTMENTS = {
    "clothing": (("shirt", "jacket", "scarf", "sweater"), ("cotton", "washable", "lined", "striped", "handmade")),
    "kitchen": (("kettle", "pan", "bowl", "tray"), ("ceramic", "stackable", "insulated", "nonstick", "heatproof")),
    "outdoors": (("tent", "backpack", "lantern", "hammock"), ("waterproof", "folding", "rugged", "compact", "padded")),
}


def generated_catalogue() -> Catalogue:
    rng, catalogue = Random(0), Catalogue(sqlite3.connect(":memory:", check_same_thread=False))
    catalogue.create()
    products = [_product(number, rng) for number in range(PRODUCTS)]
    for product in products:
        catalogue.add_product(product)
    test = [_goal(product, rng) for product in products[:HELD_OUT]]
    train = [_goal(product, rng) for product in products[HELD_OUT:] * 2]
    tested = {goal.instruction for goal in test}
    catalogue.add_goals("test", test)
    catalogue.add_goals("train", (goal for goal in train if goal.instruction not in tested))
    return catalogue


def title_nouns(title: str) -> list[str]:
    return title.split()[-1:]


def _product(number: int, rng: Random) -> Product:
    """Its title names one attribute, and only its features name the other."""
    department = rng.choice(list(DEPARTMENTS))
    nouns, known_attributes = DEPARTMENTS[department]
    brand, noun, attributes = rng.choice(BRANDS), rng.choice(nouns), rng.sample(known_attributes, 2)
    return Product(
        asin=f"B{number:04}",
        title=f"{brand} {attributes[0]} {noun}",
        query=noun,
        categories=[department, noun],
        price=rng.randrange(5, 80) + 0.5,
        attributes=attributes,
        options={"color": sorted(rng.sample(COLOURS, 4)), "size": list(SIZES)},
        features=[f"It is {attributes[1]}."],
        description=f"Made by {brand}.",
    )


def _goal(product: Product, rng: Random) -> Goal:
    attributes = rng.sample(product.attributes, rng.choice((1, 2)))
    colour, size = (rng.choice(values) for values in product.options.values())
    instruction = f"i need one {' and '.join(attributes)} {product.query} with color: {colour}, and size: {size}"
    return with_price_limit(product, instruction, attributes, [colour, size], rng)
