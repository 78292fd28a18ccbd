"""Writes the lists of operators in docs/operators.md from the tables in src/onnx/ops."""

import re
import textwrap
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs" / "operators.md"
START, END = "<!-- Written by tools/list_operators.py. -->\n", "<!-- End of the lists. -->\n"


def operators() -> dict[str, list[str]]:
    """The names by domain, without the importer's own nodes."""
    found = defaultdict(list)
    for path in (ROOT / "src" / "onnx" / "ops").glob("*.c"):
        for table in re.findall(r"const op_row \w+\[\] = (.*?);", path.read_text(), re.DOTALL):
            for row in re.findall(r'"([\w.]+)"', table):
                domain, _, name = row.rpartition(".")
                found[domain or "ai.onnx"].append(name)
    return {domain: sorted(names) for domain, names in sorted(found.items()) if domain != "pliant"}


def current_page() -> str:
    before, rest = PAGE.read_text().split(START)
    lists = "".join(
        f"\n### {domain}\n\n{textwrap.fill(', '.join(names), 100)}\n"
        for domain, names in operators().items()
    )
    return f"{before}{START}{lists}\n{END}{rest.split(END)[1]}"


if __name__ == "__main__":
    PAGE.write_text(current_page())
