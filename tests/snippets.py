"""Runs the Python blocks of a Markdown page in order, in one namespace, with training cut short.

python snippets.py README.md
"""

import re
import sys
from pathlib import Path

SHORTER = {
    r"learn\([\d_]{4,}\)": "learn(104)",  # Stock TD3 starts its updates at step 100.
    r"learning_starts=\d+": "learning_starts=100",
    r"(?m)^.*\b(score|fit)\(.*$": "",  # Each takes a minute, and has its own tests.
    r"episodes=\d+": "episodes=1",
    r"\.learn\(\)": ".learn(1)",
    r"\.evaluate\(\)": ".evaluate(2)",
}


def run(page, replacements=()):
    blocks = re.findall(r"(?ms)^```python\n(.*?)^```", Path(page).read_text(encoding="utf-8"))
    namespace = {"__name__": "snippets"}
    for block in blocks:
        for pattern, replacement in (*SHORTER.items(), *replacements):
            block = re.sub(pattern, replacement, block)
        exec(compile(block, str(page), "exec"), namespace)
    return len(blocks)


if __name__ == "__main__":
    assert run(sys.argv[1]) > 0
