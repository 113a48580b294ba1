"""Parses a YAML config. Only null, true and false are given a type, so that 007 and 1.10 stay as they were typed."""

import re
from collections import Counter

import yaml

from tooldeck.errors import ConfigError
from tooldeck.jsontypes import Json

_MOST_VALUES = 100_000
_LAYOUT = re.compile(r"^[- \u00a0]+|:\u00a0+", re.MULTILINE)  # where a web page's no-break spaces mean plain ones


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers = {}  # noqa: RUF012 - PyYAML's way to start afresh

    def construct_sequence(self, node: yaml.SequenceNode, deep: bool = False) -> list[Json]:
        """Build a list of texts. In a list, such as of arguments, even ~ and True are text."""
        for item in node.value:
            if isinstance(item, yaml.ScalarNode) and item.value:
                item.tag = self.DEFAULT_SCALAR_TAG
        return super().construct_sequence(node, deep)


for _tag, _pattern in {"null": "~|null|", "bool": "true|false", "merge": "<<"}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"(?i:{_pattern})$"), None)


def parse_yaml(text: str, source: str) -> Json:
    """Return the value in `text`. Raises ConfigError, saying where it is wrong but not what stands there."""
    text = re.sub(r"^```.*", "", text, flags=re.MULTILINE)  # as it is copied from a README
    text = _LAYOUT.sub(lambda found: found[0].replace("\u00a0", " "), text)
    try:
        _check(yaml.compose(text, _Loader), source)
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        advice = "Check the indentation and quotes there."
        problem = ", ".join(filter(None, [error.context, error.problem]))
        raise ConfigError(f"{source}, line {line}: not valid YAML: {problem}. {advice}") from None
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, RecursionError):
        raise ConfigError(f"{source} is not valid YAML. Check that it is the right file.") from None


def _check(root: yaml.Node | None, source: str) -> None:
    """Refuse a document that would expand too far.

    Aliases are counted each time that they are used, before anything is expanded.
    """
    waiting, count = [root], 0
    while waiting:
        node = waiting.pop()
        children = node.value if isinstance(node, yaml.SequenceNode) else []
        if isinstance(node, yaml.MappingNode):
            children = [child for pair in node.value for child in pair]
            for key, times in Counter(key.value for key, _ in node.value if isinstance(key, yaml.ScalarNode)).items():
                if times > 1:
                    raise ConfigError(f'{source} has the key "{key}" twice in one object. Rename or remove one.')
        waiting += children
        count += len(children)
        if count > _MOST_VALUES:
            raise ConfigError(f"{source} expands to over {_MOST_VALUES:,} values. Use fewer YAML aliases.")
