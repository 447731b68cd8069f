"""Working out from its first lines how a table of numbers was saved as text."""

import csv
import re
from collections import Counter
from dataclasses import dataclass, replace
from itertools import product

from pcadist.errors import InputError
from pcadist.options import ReadOptions
from pcadist.sources.base import choose_ids

DELIMITERS = ",;\t |"
BLANKS = ("", "NA", "N/A", "n/a", "#N/A", "null", "NULL", "None")
# So many rows counting up by one are no accident.
COUNTER_ROWS = 16
_NUMBER = {
    mark: re.compile(
        rf"[+-]?(([0-9]+([{mark}][0-9]+|\.?)|[{mark}][0-9]+)(e[+-]?[0-9]+)?|nan|inf|infinity)", re.I
    )
    for mark in ".,"
}
_THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2},[0-9]{3}")


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    decimal: str
    skipped_lines: int = 0
    fields: int = 0
    numbers: tuple[int, ...] = ()  # which fields are the descriptor
    empty: tuple[int, ...] = ()
    id_field: int | None = None
    notes: tuple[str, ...] = ()

    def tidy(self, line: str) -> str:
        """The line as a strict parser wants it; nothing if it has no values."""
        if self.delimiter == " ":
            return " ".join(line.split())
        return line if line.strip(f' \t"{self.delimiter}') else ""

    def split(self, line: str) -> list[str]:
        try:
            cells = next(csv.reader([self.tidy(line)], delimiter=self.delimiter), [])
        except csv.Error:
            return [line]
        return [cell.strip(" \t") for cell in cells]

    def is_number(self, cell: str) -> bool:
        return bool(_NUMBER[self.decimal].fullmatch(cell))

    def fault(self, cells: list[str]) -> str | None:
        """Why these cells are not a row of the table."""
        if len(cells) != self.fields:
            return f"has {len(cells)} values, but the other rows have {self.fields}"
        for field in (*self.numbers, *self.empty):
            if cells[field] not in BLANKS and (
                field in self.empty or not self.is_number(cells[field])
            ):
                expected = "nothing" if field in self.empty else f"a number like 1{self.decimal}5"
                place = f"column {field} (counting from 0)"
                return f"has {cells[field][:40]!r} in {place}, in place of {expected}"
        return None


def line_error(name: str, number: int, fault: str) -> InputError:
    return InputError(f"Line {number} of {name} {fault}. Mend or delete that line.")


def detect(name: str, lines: list[str], options: ReadOptions) -> Dialect:
    # The last of the lines are the likeliest to be rows, whatever stands above the table.
    tail = [line for line in lines if line.strip(DELIMITERS + '"')][-COUNTER_ROWS:]
    dialect = max(
        (Dialect(*pair) for pair in product(DELIMITERS, ".,")), key=lambda each: _score(each, tail)
    )
    table = {
        number: cells for number, line in enumerate(lines, 1) if (cells := dialect.split(line))
    }
    rows = [cells for cells in map(dialect.split, tail) if any(map(dialect.is_number, cells))]
    if not rows:
        raise InputError(
            f"{name} is empty or not numeric: no line near its start is a row of numbers. "
            "Choose a table of descriptors."
        )
    fields = Counter(map(len, rows)).most_common(1)[0][0]
    columns = list(zip(*(cells for cells in rows if len(cells) == fields), strict=True))
    dialect = replace(
        dialect,
        fields=fields,
        numbers=tuple(at for at, column in enumerate(columns) if _holds_numbers(dialect, column)),
        empty=tuple(at for at, column in enumerate(columns) if not any(column)),
    )
    first, header = _find_body(name, dialect, table, options)
    if first > 1 and all(line.count('"') % 2 for line in lines[first - 2 : first]):
        raise line_error(name, first - 1, "has a line break inside quotes")
    body = [cells for number, cells in table.items() if number >= first and len(cells) == fields]
    _refuse_thousands(name, dialect, body)
    return _choose_id(name, replace(dialect, skipped_lines=first - 1), header, body, options)


def _score(dialect: Dialect, lines: list[str]) -> int:
    rows = [[cell for cell in dialect.split(line) if cell not in BLANKS] for line in lines]
    counts = [(sum(map(dialect.is_number, cells)), len(cells)) for cells in rows]
    # A row is numbers and perhaps a name; each further cell that is no number speaks against.
    return sum(4 + 2 * numbers - 3 * (cells - numbers) for numbers, cells in counts if numbers)


def _holds_numbers(dialect: Dialect, column: tuple[str, ...]) -> bool:
    """One number is enough: a column of numbers with a mistake must not pass for names."""
    cells = [cell for cell in column if cell]
    numeric = (
        dialect.is_number(cell) or cell in BLANKS or re.fullmatch(r"[\W\d]*\d[\W\d]*", cell)
        for cell in cells
    )
    return bool(cells) and 2 * sum(map(bool, numeric)) >= len(cells)


def _find_body(
    name: str, dialect: Dialect, table: dict[int, list[str]], options: ReadOptions
) -> tuple[int, list[str]]:
    """The number of the first line of data, and the names of the columns if there are any."""
    above: list[str] = []
    for number, cells in table.items():
        numbers = sum(map(dialect.is_number, cells))
        if not numbers:
            above = cells
            continue
        fault = dialect.fault(cells)
        header = _as_header(dialect, above)
        if not header and _is_header_of_numbers(name, dialect, cells, table, options):
            above = cells
            options = replace(options, header="no")
        elif fault is None:
            return number, header
        elif 2 * numbers > sum(map(bool, cells)) or (len(cells) == dialect.fields and all(cells)):
            raise line_error(name, number, fault)
    raise InputError(f"{name} has no two rows alike near its start. Save it as a plain table.")


def _as_header(dialect: Dialect, cells: list[str]) -> list[str]:
    """The names of the columns, unless the cells are a title, which names few of them."""
    if len(cells) == dialect.fields - 1:  # R leaves the names of its rows without a heading
        cells = ["", *cells]
    named = 2 * sum(map(bool, cells)) > len(dialect.numbers)
    return cells if named and len(cells) == dialect.fields else []


def _is_header_of_numbers(
    name: str, dialect: Dialect, cells: list[str], table: dict[int, list[str]], options: ReadOptions
) -> bool:
    """pandas heads unnamed columns 0, 1, 2 and so on."""
    if options.header != "auto" or len(cells) != dialect.fields:
        return options.header == "yes" and len(cells) == dialect.fields
    labels = [cell for cell in cells if dialect.is_number(cell)]
    if len(labels) < 2 or not any(
        labels == [str(first + at) for at in range(len(labels))] for first in (0, 1)
    ):
        return False
    fractions = any(
        dialect.decimal in cell for row in table.values() for cell in row if dialect.is_number(cell)
    )
    if not cells[0] or (
        labels[0] == "0" and (len(labels) >= COUNTER_ROWS or (fractions and len(labels) > 2))
    ):
        return True
    if labels[0] == "1" and len(labels) < COUNTER_ROWS:
        return False
    raise InputError(
        f"The first row of {name} counts {', '.join(labels[:3])}, so it may be a header or data. "
        "Say which with --header yes or --header no."
    )


def _refuse_thousands(name: str, dialect: Dialect, body: list[list[str]]) -> None:
    cells = [row[field] for row in body for field in dialect.numbers]
    marked = [cell for cell in cells if "," in cell]
    if marked and len(marked) < len(cells) and all(map(_THOUSANDS.fullmatch, marked)):
        raise InputError(
            f"In {name}, the comma in {marked[0]} may mark decimals or thousands. Save the file "
            "with decimal points and no thousands separators."
        )


def _choose_id(
    name: str, dialect: Dialect, header: list[str], body: list[list[str]], options: ReadOptions
) -> Dialect:
    used = [at for at in range(dialect.fields) if at not in dialect.empty]
    labels = {at: header[at] if header and header[at] else str(at) for at in used}
    wanted = options.id_column
    if wanted == "last" or (wanted and re.fullmatch(r"-?[0-9]+", wanted)):
        position = -1 if wanted == "last" else int(wanted)
        wanted = labels[used[position]] if -len(used) <= position < len(used) else wanted
    text = [at for at in used if at not in dialect.numbers]
    ends = [
        at for at in dict.fromkeys((used[0], used[-1])) if at in dialect.numbers and len(used) > 2
    ]
    # An index column that pandas wrote is no feature, whichever column names the rows.
    indexes = [
        at for at in ends if header and not header[at] and all(row[at].isdecimal() for row in body)
    ]
    counters = [at for at in ends if at in indexes or _counts_up([row[at] for row in body])]
    fields = {label: at for at, label in reversed(labels.items())}
    chosen = choose_ids(
        name, list(labels.values()), [labels[at] for at in text or counters], wanted
    )
    id_field = None if chosen is None else fields[chosen]
    numbers = tuple(at for at in dialect.numbers if at not in (id_field, *indexes))
    notes = [
        f"Column {labels[at]} of {name} holds text and was left out."
        for at in text
        if at != id_field
    ]
    if id_field in dialect.numbers and wanted is None:
        notes.append(
            f"Column {chosen} of {name} was taken for ids. If it is a feature, pass --id-column none."
        )
    if not numbers:
        raise InputError(
            f"{name} has no column of numbers beside its ids. Choose a table of descriptors."
        )
    return replace(dialect, numbers=numbers, id_field=id_field, notes=tuple(notes))


def _counts_up(cells: list[str]) -> bool:
    if len(cells) < COUNTER_ROWS or not all(re.fullmatch(r"[0-9]{1,18}", cell) for cell in cells):
        return False
    return all(int(cell) == int(cells[0]) + at for at, cell in enumerate(cells))
