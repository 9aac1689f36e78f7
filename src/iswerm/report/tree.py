"""A policy tree as a picture. It grows downward and not sideways, so any depth fits a page."""

from matplotlib.figure import Figure

from iswerm.report.style import ACCENT, FAINT, LINE, TINT, WIDTH, canvas, styled, wrapped
from iswerm.results.tree import TreeDescription, TreeNode

LINE_HEIGHT, GAP, LETTER = 0.17, 0.2, 0.074
"""Inches."""


def draw_tree(tree: TreeDescription) -> Figure:
    depth = max(len(conditions) for conditions, _ in tree.leaves())
    indent = min(0.55, 2.2 / max(depth, 1))
    boxes: list[tuple[TreeNode, float, float, list[str]]] = []
    links: list[tuple[float, float, float, str]] = []

    def place(node: TreeNode, x: float, top: float) -> float:
        """Lay out a node and all below it, and return where the next may begin."""
        columns = int((WIDTH - x - 0.3) / LETTER)
        if node.is_leaf:
            lines = [*wrapped(f"choose {node.action}", columns, 3), node.size]
        else:
            lines = wrapped(f"{node.condition}?", columns, 4)
        boxes.append((node, x, top, lines))
        below = top + LINE_HEIGHT * len(lines)
        following = below + GAP
        for word, child in (("yes", node.yes), ("no", node.no)):
            if child is not None:
                links.append((x + 0.05, below, following + LINE_HEIGHT * 0.7, word))
                following = place(child, x + indent, following)
        return following

    height = place(tree.root, 0.1, 0.12)
    with styled():
        figure, axes = canvas(height, 0, 0, 0)
        axes.set(xlim=(0, WIDTH - 0.25), ylim=(height, 0))
        axes.set_axis_off()
        for x, start, end, word in links:
            axes.plot([x, x, x + indent - 0.1], [start, end, end], color=FAINT, lw=0.8, zorder=1)
            axes.text(x + 0.04, end - 0.04, word, color=FAINT, size=8)
        for node, x, top, lines in boxes:
            face, edge = (TINT, ACCENT) if node.is_leaf else ("white", LINE)
            box = {"boxstyle": "round,pad=0.4", "facecolor": face, "edgecolor": edge}
            axes.text(x, top, "\n".join(lines), va="top", bbox=box, linespacing=1.35)
    return figure
