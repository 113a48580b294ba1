"""A model's Markdown, rendered as it arrives."""

from typing import ClassVar

from markdown_it.token import Token
from rich.console import Console, ConsoleOptions, RenderResult
from rich.markdown import (
    CodeBlock,
    Heading,
    ListElement,
    ListItem,
    Markdown,
    MarkdownContext,
    MarkdownElement,
    TableElement,
)
from rich.segment import Segment, SegmentLines
from rich.syntax import Syntax
from rich.table import Table
from rich.text import Text

from tooldeck.cli.terminal.dialect import new_parser
from tooldeck.cli.terminal.display import plain

_PARSER = new_parser()
_BLOCK_PARSER = new_parser().disable("inline")
_SHORT_BLOCK = 1000  # characters
_NARROWEST_COLUMN, _COLUMN_GAP, _LONGEST_LABEL = 10, 2, 30  # cells


class _Heading(Heading):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield self.text  # not centred


class _Code(CodeBlock):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        # With no margin, so that it can be copied as it is.
        yield Syntax(str(self.text).rstrip(), self.lexer_name, theme=self.theme, word_wrap=True)


class _Table(TableElement):
    """One whose columns would be too narrow to read is shown as a record for each row."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        head = [cell.content for cell in self.header.row.cells] if self.header and self.header.row else []
        rows = [[cell.content for cell in row.cells] for row in self.body.rows] if self.body else []
        widths = [max(cell.cell_len for cell in column) for column in zip(head, *rows, strict=True)]
        if sum(min(width, _NARROWEST_COLUMN) + _COLUMN_GAP for width in widths) + _COLUMN_GAP > options.max_width:
            yield from _records(head, rows)
            return
        for table in super().__rich_console__(console, options):
            for column in table.columns if isinstance(table, Table) else ():
                column.overflow = "fold"  # or the end of a long cell is lost
            yield table


def _records(head: list[Text], rows: list[list[Text]]) -> RenderResult:
    labels = [Text(cell.plain, "markdown.table.header") for cell in head]
    yield Text(" | ").join(labels)
    for label in labels:
        label.truncate(_LONGEST_LABEL, overflow="ellipsis")
    for row in rows:
        lines = [
            Text.assemble(label, ": " if label else "", cell) for label, cell in zip(labels, row, strict=True) if cell
        ]
        if lines:
            yield Text("\n").join([Text(), *lines])


class _Item(ListItem):
    number = 0
    _is_empty = True

    @classmethod
    def create(cls, markdown: Markdown, token: Token) -> "_Item":
        item = cls()
        item.number = int(token.info or 0)
        return item

    def on_child_close(self, context: MarkdownContext, child: MarkdownElement) -> bool:
        self._is_empty = False
        return super().on_child_close(context, child)

    def on_leave(self, context: MarkdownContext) -> None:
        super().on_leave(context)
        if self._is_empty:  # the answer "42." is an empty item, for which Rich would print nothing
            self.elements.append(Text())


class _NumberedList(ListElement):
    """Items keep the numbers that they were given, unless all have the same."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        numbers = [item.number for item in self.items if isinstance(item, _Item)]
        if len(set(numbers)) == 1:
            numbers = list(range(numbers[0], numbers[0] + len(numbers)))
        highest = max(numbers)
        for item, number in zip(self.items, numbers, strict=True):
            yield from item.render_number(console, options, number, highest)


class Answer(Markdown):
    """Links show their address, and line breaks are kept. With `last_lines`, only its end is shown."""

    elements: ClassVar[dict[str, type[MarkdownElement]]] = {
        **Markdown.elements,
        "heading_open": _Heading,
        "fence": _Code,
        "code_block": _Code,
        "table_open": _Table,
        "ordered_list_open": _NumberedList,
        "list_item_open": _Item,
    }

    def __init__(self, text: str, last_lines: int = 0) -> None:
        super().__init__("", code_theme="ansi_dark", hyperlinks=False)
        self._last_lines = last_lines
        self.parsed = _PARSER.parse(plain(text))
        for token in (child for block in self.parsed for child in block.children or ()):
            if token.type == "math":
                token.type, token.content = "text", _formula_text(token)
            token.content = plain(token.content)  # entities and %1b in addresses are decoded by now
            if token.type == "softbreak":
                token.type = "hardbreak"

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        segments = (
            segment
            for part in super().__rich_console__(console, options)
            for segment in ([part] if isinstance(part, Segment) else console.render(part, options))
        )
        lines = [_without_padding(line) for line in Segment.split_lines(segments)]
        while lines and not lines[0]:
            del lines[0]
        while lines and not lines[-1]:
            del lines[-1]
        yield SegmentLines(lines[-self._last_lines :], new_lines=True)


def split_finished(text: str) -> tuple[str, str]:
    """The blocks that more text cannot change, and the rest."""
    lines = text.split("\n")
    whole = "\n".join(lines[:-1])  # half a line may yet turn out to continue the block before it
    starts = [token.map[0] for token in _BLOCK_PARSER.parse(whole) if token.level == 0 and token.map]
    last = starts[-1] if len(starts) > 1 else 0
    return "\n".join(lines[:last]), "\n".join(lines[last:])


def is_worth_splitting(length: int, length_last_split: int) -> bool:
    """A long block is parsed again only when it has grown by a quarter, so that all the parsing is linear."""
    return length < _SHORT_BLOCK or not length_last_split <= length < length_last_split * 1.25


def in_sight(text: str, height: int, width: int) -> str:
    """Enough to fill a screen with its end, after a fence or a table's head, which give the rest their form."""
    most = 2 * height * width
    if len(text) > 2 * most:
        head = text[:most].split("\n")[:-1][:2]
        text = "\n".join([*head, text[-most:]])
    lines = text.split("\n")
    del lines[2 : -2 * height]
    return "\n".join(lines)


def _formula_text(token: Token) -> str:
    from tooldeck.cli.terminal.formulas import as_text  # its table of symbols is slow to load

    return as_text(token.content) or token.markup


def _without_padding(line: list[Segment]) -> list[Segment]:
    """Rich fills each line with spaces, which would be copied with it and wrap when the window narrows."""
    while line and not line[-1].text.strip():
        line.pop()
    return [*line[:-1], Segment(line[-1].text.rstrip(), line[-1].style)] if line else []
