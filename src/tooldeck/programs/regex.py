"""Makes `re` in a program do what Python's does, or raise.

The sandbox's own module follows Rust's rules: `$` does not match before a last newline, and a replacement's `\\n` or
`\\1x` comes out wrong. So a program's imports of `re` are bound to a thin wrapper, which runs in the sandbox too.
"""

import ast
import functools
import re

from tooldeck.programs.reading import parsed

STUB = "\n_python_re: Any\n"
WRAPPER = r"""
def _make_python_re():
    import re

    token = re.compile(r"(?s)\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|\(\?[a-zA-Z-]*[:)]|.")
    reference = re.compile(r"(?s)\\(?:g<([^>]*)>|(0[0-7]{0,2}|[0-7]{3})|([0-9]{1,2})|(.)|\Z)")
    escapes = {"n": "\n", "t": "\t", "r": "\r", "f": "\f", "v": "\v", "a": "\a", "b": "\b", "\\": "\\"}
    compiled = {}

    def translated(pattern, flags):
        parts, multiline = [], [bool(flags & re.MULTILINE)]
        for part in token.findall(pattern):
            if part[0] == "(":
                on, _, off = part.partition("-")
                state = "m" in on or (multiline[-1] and "m" not in off)
                if part[-1] == ")":
                    multiline[-1] = state
                else:
                    multiline.append(state)
            elif part == ")" and len(multiline) > 1:
                multiline.pop()
            parts.append(r"(?=\n?\Z)" if part == "$" and not multiline[-1] else part)
        return "".join(parts)

    def expanded(template, match):
        parts, end = [], 0
        for found in reference.finditer(template):
            name, octal, number, letter = found.groups()
            parts.append(template[end : found.start()])
            end = found.end()
            if name or number:
                group = name or number
                parts.append(match.group(int(group) if group.isdigit() else group) or "")
            elif octal:
                parts.append(chr(int(octal, 8)))
            elif letter in escapes:
                parts.append(escapes[letter])
            elif letter and not (letter.isascii() and letter.isalpha()):
                parts.append(found.group(0))
            else:
                raise ValueError(f"bad escape {found.group(0)} in a replacement")
        return "".join(parts) + template[end:]

    return re, translated, expanded, compiled


_native_re, _translated_pattern, _expanded_replacement, _compiled_patterns = _make_python_re()


class _Pattern:
    def __init__(self, pattern, flags):
        self.pattern, self.flags = pattern, flags
        self._source = _translated_pattern(pattern, flags)
        self._native = _native_re.compile(self._source, flags)
        self._can_be_empty = self._native.search("") is not None

    def _for(self, string):
        if self.flags & _native_re.ASCII and not string.isascii():
            raise ValueError("re.ASCII is not supported here. Write [0-9] or [A-Za-z0-9_] instead.")
        return self._native

    def _for_all(self, string):
        if self._can_be_empty:
            matches = list(self._native.finditer(string))
            starts = {match.start() for match in matches}
            after_one = _native_re.compile(r"\A[\s\S](?:" + self._source + ")", self.flags)
            for match in matches:
                if match.end() not in starts and after_one.search(string[match.end() - 1 :]):
                    raise ValueError("A pattern that also matches empty text is not supported here. Use + for *.")
        return self._for(string)

    def search(self, string):
        return self._for(string).search(string)

    def match(self, string):
        return self._for(string).match(string)

    def fullmatch(self, string):
        return self._for(string).fullmatch(string)

    def findall(self, string):
        return self._for_all(string).findall(string)

    def finditer(self, string):
        return self._for_all(string).finditer(string)

    def split(self, string, maxsplit=0):
        return self._for_all(string).split(string, maxsplit)

    def sub(self, repl, string, count=0):
        if repl == "":
            return self._for(string).sub("", string, count)
        parts, end = [], 0
        matches = list((self._for(string) if count == 1 else self._for_all(string)).finditer(string))
        for match in matches[: max(count, 0) if count else len(matches)]:
            parts.append(string[end : match.start()])
            if not isinstance(repl, str):
                parts.append(repl(match))
            else:
                parts.append(_expanded_replacement(repl, match) if "\\" in repl else repl)
            end = match.end()
        return "".join(parts) + string[end:]


class _Re:
    def __init__(self):
        self.Pattern, self.Match, self.error = _Pattern, _native_re.Match, _native_re.error
        self.PatternError, self.NOFLAG = _native_re.error, 0
        self.I = self.IGNORECASE = _native_re.IGNORECASE
        self.M = self.MULTILINE = _native_re.MULTILINE
        self.S = self.DOTALL = _native_re.DOTALL
        self.A = self.ASCII = _native_re.ASCII

    def compile(self, pattern, flags=0):
        if isinstance(pattern, _Pattern):
            return pattern
        if (pattern, flags) not in _compiled_patterns:
            if len(_compiled_patterns) > 100:
                _compiled_patterns.clear()
            _compiled_patterns[pattern, flags] = _Pattern(pattern, flags)
        return _compiled_patterns[pattern, flags]

    def escape(self, pattern):
        return _native_re.escape(pattern)

    def search(self, pattern, string, flags=0):
        return self.compile(pattern, flags).search(string)

    def match(self, pattern, string, flags=0):
        return self.compile(pattern, flags).match(string)

    def fullmatch(self, pattern, string, flags=0):
        return self.compile(pattern, flags).fullmatch(string)

    def findall(self, pattern, string, flags=0):
        return self.compile(pattern, flags).findall(string)

    def finditer(self, pattern, string, flags=0):
        return self.compile(pattern, flags).finditer(string)

    def split(self, pattern, string, maxsplit=0, flags=0):
        return self.compile(pattern, flags).split(string, maxsplit)

    def sub(self, pattern, repl, string, count=0, flags=0):
        return self.compile(pattern, flags).sub(repl, string, count)


_python_re = _Re()
"""


@functools.lru_cache(maxsize=64)
def with_wrapper_bound(source: str) -> str:
    """Return the source with each import of `re` followed, on the same line, by a binding to the wrapper."""
    module = parsed(source)
    imports = [node for node in ast.walk(module) if isinstance(node, ast.Import | ast.ImportFrom)] if module else []
    lines = re.split(r"(?<=\n)|(?<=\r)(?!\n)", source)
    for node in sorted(imports, key=lambda node: (node.lineno, node.col_offset), reverse=True):
        if isinstance(node, ast.Import):
            bindings = [f"; {name.asname or 're'} = _python_re" for name in node.names if name.name == "re"]
        elif node.module == "re":
            bindings = [f"; {name.asname or name.name} = _python_re.{name.name}" for name in node.names]
        else:
            continue
        assert node.end_lineno
        line, end = lines[node.end_lineno - 1].encode(), node.end_col_offset
        lines[node.end_lineno - 1] = line[:end].decode() + "".join(bindings) + line[end:].decode()
    return "".join(lines)
