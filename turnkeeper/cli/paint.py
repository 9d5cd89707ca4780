"""Turns text into styled lines. The only escape sequences in them are ours."""

from markdown_it import MarkdownIt
from rich.cells import cell_len
from rich.console import Console, RenderableType
from rich.markdown import Markdown
from rich.segment import Segment, Segments
from rich.text import Text

from turnkeeper.cli.output import printable

# With HTML on, rich would drop the <String> of List<String>.
_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"])


def plain(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def markdown(text: str) -> Markdown:
    document = Markdown("", code_theme="ansi_dark", hyperlinks=False)
    document.parsed = _PARSER.parse(printable(text))
    for block in document.parsed:
        for token in block.children or ():
            if token.type == "softbreak":  # in a chat, a line ends where its writer ended it
                token.type = "hardbreak"
    return document


def markdown_tail(text: str, length: int) -> Markdown:
    """About the last `length` characters, so that a frame costs no more as an answer grows."""
    if len(text) <= length:
        return markdown(text)
    cut = text.find("\n", len(text) - length) + 1 or len(text) - length
    fences = [line for line in text[:cut].splitlines() if line.lstrip().startswith("```")]
    return markdown((f"{fences[-1]}\n" if len(fences) % 2 else "") + text[cut:])


def paint(console: Console, content: RenderableType) -> list[str]:
    segments = []
    for line in console.render_lines(content, pad=False):
        # Padding would be copied with the text, and would wrap when the window narrows.
        line = Segment.adjust_line_length(line, cell_len("".join(s.text for s in line).rstrip()))
        # Filter again after rendering, which decodes: <http://a/%1b> becomes an escape character.
        segments += [Segment(printable(each.text), each.style) for each in line]
        segments.append(Segment.line())
    with console.capture() as captured:
        console.print(Segments(segments), end="")
    return captured.get().removesuffix("\n").split("\n")
