"""Pieces of HTML. Every argument is text and is escaped here, unless it is called `html`."""

from collections.abc import Iterable, Sequence
from html import escape

STYLE = """
body{font:15px/1.45 system-ui,sans-serif;color:#1c2430;background:#fff;max-width:1080px;
margin:0 auto;padding:16px 24px 48px;overflow-wrap:anywhere}
h2{margin:36px 0 8px;padding-bottom:4px;border-bottom:1px solid #d8dde4}
p,figcaption small{color:#525c6b}
.row{display:flex;flex-wrap:wrap;gap:16px 24px;align-items:flex-start;margin:12px 0}
.card{background:#f1f5fa;border-radius:8px;padding:10px 18px}
.card b{display:block;font-size:28px}
.card small{display:block}
figure{margin:0;max-width:100%}
figcaption{font-weight:600;margin-bottom:4px}
figcaption small{display:block;font-weight:400}
svg{max-width:100%;height:auto;font-size:11px;fill:#1c2430}
polyline{fill:none;stroke-width:1.6;stroke-linejoin:round}
.scroll{max-height:440px;overflow:auto}
table{border-collapse:collapse;font-size:13px;font-variant-numeric:tabular-nums}
th,td{padding:3px 10px;text-align:right;border-bottom:1px solid #e8ebef;overflow-wrap:break-word;
max-width:260px}
th{position:sticky;top:0;background:#f1f5fa}
th:first-child,td:first-child{text-align:left}
.words{max-height:none}
.words th,.words td{text-align:left;max-width:520px}
.key{margin-right:12px;font-size:13px;display:inline-block}
.key i{display:inline-block;width:10px;height:10px;margin-right:4px}
@media print{.scroll{max-height:none}}
"""


def number(value: float | None, digits: int = 1) -> str:
    return "–" if value is None or value != value else f"{value:,.{digits}f}"


def shortened(text: str, longest: int) -> str:
    return text if len(text) <= longest else text[: longest - 1] + "…"


def paragraph(text: str) -> str:
    return f"<p>{escape(text)}</p>"


def row(html: Iterable[str]) -> str:
    return f'<div class="row">{"".join(html)}</div>'


def card(value: str, meaning: str, note: str = "") -> str:
    small = note and f"<small>{escape(note)}</small>"
    return f'<div class="card"><b>{escape(value)}</b>{escape(meaning)}{small}</div>'


def figure(title: str, html: str, note: str = "") -> str:
    caption = f"{escape(title)}<small>{escape(note)}</small>"
    return f"<figure><figcaption>{caption}</figcaption>{html}</figure>"


def legend(colours: dict[str, str]) -> str:
    keys = (
        f'<span class="key"><i style="background:{colour}"></i>{escape(name)}</span>'
        for name, colour in colours.items()
    )
    return f"<div>{''.join(keys)}</div>"


def table(header: Sequence[str], rows: Iterable[Sequence[object]], words: bool = False) -> str:
    def line(tag: str, cells: Sequence[object]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(str(cell))}</{tag}>" for cell in cells) + "</tr>"

    body = "".join(line("td", cells) for cells in rows)
    return f'<div class="scroll{" words" * words}"><table>{line("th", header)}{body}</table></div>'
