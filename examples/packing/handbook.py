"""A made-up product handbook, questions about it, and a keyword retriever."""

import math
import random
import re
from collections import Counter
from dataclasses import dataclass

# Each topic's unit, and a way to ask about it that shares no keyword with its page.
TOPICS = {
    "warranty": ("months", "How long is the {} covered if it breaks?"),
    "weight": ("grams", "How heavy is the {}?"),
    "price": ("dollars", "What does the {} cost?"),
    "runtime": ("minutes", "How long does the {} last on one charge?"),
    "width": ("millimetres", "How broad is the {}?"),
    "noise": ("sones", "How loud is the {}?"),
}
USUAL_QUESTION = "What is the {} of the {}?"
PRODUCTS = [f"{series}{number}" for series in "AKMT" for number in range(100, 110)]
SMALL_PRINT = (
    "Figures apply to units sold new through an authorised shop, and may change without notice. "
    "Keep your receipt, and quote the serial number from the label when you write to support. "
) * 3


@dataclass
class Question:
    text: str
    answer: str


def keywords(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.lower()))


def fact_about(product: str, topic: str) -> str:
    return f"The {topic} of the {product} is"


def wordings(product: str, topic: str) -> tuple[str, str]:
    return USUAL_QUESTION.format(topic, product), TOPICS[topic][1].format(product)


class Handbook:
    def __init__(self, seed: int) -> None:
        self._random = random.Random(seed)
        self._values = {
            (product, topic): f"{self._random.randint(10, 999)} {unit}"
            for product in PRODUCTS
            for topic, (unit, _) in TOPICS.items()
        }
        self._pages = {
            f"{product}-{topic}": f"{fact_about(product, topic)} {value}. {SMALL_PRINT}"
            for (product, topic), value in self._values.items()
        }
        self._keywords = {name: keywords(page) for name, page in self._pages.items()}
        counts = Counter(word for words in self._keywords.values() for word in words)
        self._rarity = {word: math.log(len(self._pages) / n) for word, n in counts.items()}

    def questions(self, count: int) -> list[Question]:
        """Every fifth avoids the page's own word, which makes it hard for the retriever."""
        facts = self._random.sample(list(self._values), count)
        return [
            Question(wordings(*fact)[index % 5 == 4], self._values[fact])
            for index, fact in enumerate(facts)
        ]

    def retrieve(self, question: str, count: int) -> list[dict[str, str | float]]:
        """The best pages as context items, with the retriever's score as their priority."""
        asked = keywords(question)
        scores = {
            name: math.fsum(self._rarity[word] for word in asked & words)
            for name, words in self._keywords.items()
        }
        best = sorted(scores, key=lambda name: -scores[name])[:count]
        return [{"id": name, "text": self._pages[name], "priority": scores[name]} for name in best]
