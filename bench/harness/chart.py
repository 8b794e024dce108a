"""Draws the comparison as an SVG picture: one panel of bars for each kind of work."""
from html import escape

from .figures import Figure

PANEL_WIDTH, PANEL_HEIGHT, COLUMNS = 400, 128, 2
MARGIN, HEADING, LABEL_WIDTH, BAR_WIDTH, LINE = 16, 36, 100, 200, 22
COLOURS = {"hallpass": "#0b62c4", "Bare relay": "#d0d5db"}
PEER_COLOUR = "#7d8691"


def panel(figures: list[Figure], left: int, top: int) -> list[str]:
    longest = max(figure.value for figure in figures)
    shapes = [f'<text x="{left}" y="{top + 14}" font-weight="bold">{escape(figures[0].row)}</text>']
    for line, figure in enumerate(figures, 1):
        x, y, width = left + LABEL_WIDTH, top + line * LINE + 2, max(1.0, BAR_WIDTH * figure.value / longest)
        shapes += [f'<text x="{x - 8}" y="{y + 12}" text-anchor="end">{escape(figure.column)}</text>',
                   f'<rect x="{x}" y="{y}" width="{width:.0f}" height="16" '
                   f'fill="{COLOURS.get(figure.column, PEER_COLOUR)}"/>',
                   f'<text x="{x + width + 6:.0f}" y="{y + 12}">{escape(figure.text())}</text>']
    return shapes


def draw(figures: list[Figure]) -> str:
    rows = list(dict.fromkeys(figure.row for figure in figures))
    width = 2 * MARGIN + COLUMNS * PANEL_WIDTH
    height = MARGIN + HEADING + (len(rows) + COLUMNS - 1) // COLUMNS * PANEL_HEIGHT
    shapes = [f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
              f'viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="13" fill="#1f2328">',
              f'<rect width="{width}" height="{height}" fill="#fff"/>',
              f'<text x="{MARGIN}" y="{MARGIN + 14}" font-size="15">'
              'CPU time and memory for each unit of work. Shorter is better.</text>']
    for index, row in enumerate(rows):
        shapes += panel([figure for figure in figures if figure.row == row], MARGIN + index % COLUMNS * PANEL_WIDTH,
                        MARGIN + HEADING + index // COLUMNS * PANEL_HEIGHT)
    return "\n".join([*shapes, "</svg>\n"])
