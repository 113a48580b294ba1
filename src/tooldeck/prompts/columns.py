"""Matches a row's columns to a template's variables."""

from collections.abc import Collection, Mapping, Sequence

from tooldeck.errors import ConfigError, did_you_mean
from tooldeck.jsontypes import Json
from tooldeck.prompts.template import Template, field_at, has_fields, root_of
from tooldeck.tables import fold

_MOST_COLUMNS_NAMED = 30


def values_for(template: Template, row: Mapping[str, Json], where: str, *, has_files: bool = False) -> dict[str, Json]:
    """Return the row's values by variable. An empty one takes the template's default, if there is one."""
    if not isinstance(row, Mapping):
        raise ConfigError(f"{where} is {type(row).__name__}, not a dict of column names and values.")
    variables, values = template.variables, {}
    for name in template.names:
        column = find_column(name, row, where)
        if column is not None:
            values[name] = row[column]
            continue
        root = root_of(name)
        column = find_column(root, row, where) if root else None
        if column is not None and has_fields(row[column]):
            try:
                values[name] = field_at(name, row[column])
            except LookupError:
                if variables.get(name) is None:
                    advice = "Check the template, or give the row that field, which may be null."
                    raise ConfigError(f'{where} has nothing in "{column}" for {{{name}}}. {advice}') from None
                values[name] = None
    missing = [name for name, default in variables.items() if default is None and name not in values]
    if missing:
        raise no_column(missing, row, where)
    if not (values or has_files):
        raise ConfigError(f"{where} has no column that the template uses. Put one in braces: {_listed(row)}.")
    return {name: (variables.get(name) or "") if is_empty(value) else value for name, value in values.items()}


def files_in(row: Mapping[str, Json], columns: Sequence[str], where: str) -> list[Json]:
    """Return the files that those columns hold. A cell has one file, a list of them, or one on each line."""
    files: list[Json] = []
    for name in columns:
        column = find_column(name, row, where)
        if column is None:
            raise no_column([name], row, where)
        cell = row[column]
        if isinstance(cell, str):
            cell = [line.strip().strip('"') for line in cell.splitlines()]  # Windows copies a path in quotes
        files += [file for file in (cell if isinstance(cell, list) else [cell]) if not is_empty(file)]
    return files


def find_column(name: str, columns: Collection[str], where: str) -> str | None:
    """Return the column that stands for a name, if one does."""
    if name in columns:
        return name
    found = [column for column in columns if fold(column) == fold(name)]
    if len(found) > 1:
        raise ConfigError(f'{where} has several columns that could be "{name}": {_listed(found)}. Rename one.')
    return found[0] if found else None


def no_column(missing: list[str], columns: Collection[str], where: str) -> ConfigError:
    """Return the error for columns that a row lacks."""
    hint = did_you_mean(missing[0], map(str, columns))
    return ConfigError(f"{where} has no column {_listed(missing)}.{hint} Its columns are: {_listed(columns)}.")


def is_empty(value: object) -> bool:
    """Return whether a cell holds nothing."""
    return value is None or (isinstance(value, str) and not value.strip())


def _listed(names: Collection[str]) -> str:
    shown = [f'"{str(name)[:60]}"' for name in list(names)[:_MOST_COLUMNS_NAMED]]
    return ", ".join(shown) + (", ..." if len(names) > len(shown) else "") or "none"
