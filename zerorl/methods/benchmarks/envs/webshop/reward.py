"""WebShop's reward: the match of the type, times the share of the goal's attributes, options and price that is met."""

from collections.abc import Callable, Iterable

from zerorl.methods.benchmarks.envs.webshop.catalogue import Goal, Product

LEAST_SIMILARITY = 85
# WebShop's list. An option that holds one of these, even inside a word, counts as the first that it holds.
COLOURS = """alabaster apricot aqua ash asphalt azure banana beige black blue blush bordeaux bronze brown burgundy camel
camo caramel champagne charcoal cheetah chestnut chocolate christmas coffee cognac copper coral cranberry cream crystal
dark denim eggplant elephant espresso fuchsia gold granite grape graphite grass gray green grey heather indigo ivory ivy
khaki lavender lemon leopard light lilac lime magenta maroon mauve merlot midnight mint mocha multicolor mushroom
mustard natural navy nude olive orange peach pewter pink plum purple rainbow red rose royal rust sand sapphire seashell
silver skull slate steel stone stonewash sunflower tan taupe teal tiger turquoise violet walnut wheat white wine
yellow"""


def purchase_reward(
    bought: Product, chosen: Iterable[str], goal: Goal, intended: Product, nouns: Callable[[str], list[str]]
) -> float:
    texts = [bought.title.lower(), " ".join(bought.features).lower(), bought.description.lower()]
    met = [
        any(_is_similar(wanted, own) for own in bought.attributes) or any(wanted in text for text in texts)
        for wanted in goal.attributes
    ]
    met += [any(is_same_option(wanted, option) for option in chosen) for wanted in goal.options]
    met.append(bought.price <= goal.price_limit)
    return _type_match(bought, intended, nouns) * sum(met) / len(met)


def is_same_option(first: str, second: str) -> bool:
    return _is_similar(*(next((name for name in COLOURS.split() if name in text), text) for text in (first, second)))


def _type_match(bought: Product, intended: Product, nouns: Callable[[str], list[str]]) -> float:
    wanted = nouns(intended.title)
    shared = len(set(wanted) & set(nouns(bought.title))) / len(wanted) if wanted else 0.2
    if shared < 0.1:
        return 0.1 if shared else 0.0
    is_same_kind = bought.query == intended.query or len(set(bought.categories) & set(intended.categories)) >= 2
    return 1.0 if is_same_kind or shared > 0.2 else 0.5


def _is_similar(first: str, second: str) -> bool:
    """As thefuzz compares them: without Latin-1's accented letters, and rounded to a whole percentage."""
    from rapidfuzz import fuzz, utils

    texts = ("".join(letter for letter in text if not 128 <= ord(letter) < 256) for text in (first, second))
    return round(fuzz.token_set_ratio(*texts, processor=utils.default_process)) > LEAST_SIMILARITY
