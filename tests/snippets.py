"""Runs the Python blocks of a Markdown page in order, in one namespace, with training cut short.

python snippets.py README.md
"""

import re
import sys
from pathlib import Path

SHORTER = {
    r"learn\([\d_]{4,}\)": "learn(104)",  # Stock TD3 starts its updates at step 100.
    r"(?m)^.*\b(score|fit)\(.*$": "",  # Each takes a minute, and has its own tests.
    r"(episodes|epochs)=\d+": r"\1=1",
    r"\.learn\((?=\)|callback|progress_bar)": ".learn(1, ",
    r"\.evaluate\(\)": ".evaluate(2)",
}


def run(page, shorter=SHORTER):
    blocks = re.findall(r"(?ms)^```python\n(.*?)^```", Path(page).read_text(encoding="utf-8"))
    namespace = {"__name__": "snippets"}
    for block in blocks:
        for pattern, replacement in shorter.items():
            block = re.sub(pattern, replacement, block)
        exec(compile(block, str(page), "exec"), namespace)
    return len(blocks)


if __name__ == "__main__":
    assert run(sys.argv[1]) > 0
