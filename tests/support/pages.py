"""Parse a page, and try to inject markup into it."""

import re
from html.parser import HTMLParser

ATTACK = r"<script>alert(1)</script> $\text{<img src=x onerror=alert(1)>}$ $\href{http://x.test}{y}$ {{ 7 * 7 }}"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes

    def handle_data(self, text):
        self.text += text

    def assert_inert(self):
        assert not self.tags & {"script", "iframe", "object", "form"}
        assert not any(name.startswith("on") for name, _ in self.attributes)
        links = [value for name, value in self.attributes if name in ("src", "href")]
        assert all(re.fullmatch(r"data:.*|[\w./%-]+/report\.html", link) for link in links)
        assert "url(" not in self.text
