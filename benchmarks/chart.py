"""Draws docs/speed.svg from the README's table of headline ratios. Needs matplotlib."""

import re
from pathlib import Path

from matplotlib import pyplot

ROOT = Path(__file__).parents[1]


def main() -> None:
    rows = re.findall(r"^\| (.+) \| (.+) \| ([\d.]+) \|$", (ROOT / "README.md").read_text(), re.MULTILINE)
    labels, ratios = [f"{work}, against {peer}" for work, peer, _ in rows], [float(row[2]) for row in rows]
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "pykern"})
    figure, axes = pyplot.subplots(figsize=(9, 0.33 * len(rows) + 0.7), layout="constrained")
    colours = ["tab:blue" if ratio >= 1 else "tab:orange" for ratio in ratios]
    axes.bar_label(axes.barh(labels, ratios, color=colours), [row[2] for row in rows], padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.invert_yaxis()
    axes.set_xlabel("Our speed over the peer's")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(ROOT / "docs/speed.svg", metadata={"Date": None})


if __name__ == "__main__":
    main()
