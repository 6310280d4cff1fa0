import re
from pathlib import Path

from hwloop.bench.config import Bench
from hwloop.bench.problems import _fields
from hwloop.phy.kinds import _SHIPPED
from hwloop_drivers.sim.radio import SimRadioConfig

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "captures/README.md"]


def test_every_link_leads_to_a_page_and_a_heading():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!http)(\S+?)\)", page.read_text("utf-8"))]
    assert len(links) > 50
    for page, link in links:
        name, _, anchor = link.partition("#")
        target = page.parent / (name or page.name)
        assert target.exists(), (page.name, link)
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings], link


def test_every_key_is_in_the_reference():
    reference = (ROOT / "docs/config.md").read_text("utf-8")
    keys = [key for model in (Bench, SimRadioConfig) for key, _ in _fields(model) if ".twin." not in key]
    keys += [key for kind in _SHIPPED.values() for key in kind.model_fields]
    assert [key for key in keys if not re.search(rf"[`.\[]{key.rpartition('.')[2]}[`.\]]", reference)] == []
