"""The templates at hand: the project's prompts/, the bundled ones, and the servers' own prompts."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from tooldeck import loop
from tooldeck.codes import coded
from tooldeck.config.locations import bundled
from tooldeck.errors import ConfigError, did_you_mean
from tooldeck.jsontypes import JsonObject
from tooldeck.prompts.front_matter import LANGUAGE
from tooldeck.prompts.messages import message
from tooldeck.prompts.template import Template, check_length, program_beside
from tooldeck.search import phrasing
from tooldeck.text import encodable
from tooldeck.toolbox.view import View

if TYPE_CHECKING:
    from tooldeck.toolbox.inventory import Inventory

_FILE_NAME = re.compile(r"\S+\.(md|txt|markdown)", re.IGNORECASE)
_NAME = re.compile(r"[\w.:/-]+", re.ASCII)
_UNSET = re.compile(r"(\w+) is not set\.")


class Library:
    """Its methods raise ConfigError for a template that is missing, broken or cannot be filled."""

    def __init__(self, view: View) -> None:
        self._view = view
        workspace = view.config.workspace
        self.project = Path.cwd() if workspace == bundled() else workspace  # the folder that has prompts/
        self._folders = [self.project / "prompts", bundled() / "prompts"]
        self.problems: dict[str, str] = {}  # by name, for the files that the last listing could not read

    def local(self, name: str | os.PathLike[str]) -> Template | None:
        """By name or path, without starting a server. Either may end in @LANGUAGE."""
        template = self._named(os.fspath(name))
        if template:
            return template
        path, language = (str(name), "") if os.path.isfile(name) else split_language(str(name))  # noqa: PTH113
        if isinstance(name, os.PathLike) or _FILE_NAME.fullmatch(path) or os.path.isfile(path):  # noqa: PTH113
            return _translated(Template.read(Path(path).expanduser()), language)
        return None

    def has_programs(self) -> bool:
        """Whether any of its files has one."""
        return any(map(program_beside, self._paths().values()))

    def program_path(self, name: str) -> Path:
        """Where the program of a template, given by name or path, is to be kept."""
        path = self._paths().get(name) or Path(os.path.expanduser(name))  # noqa: PTH111 (Path's raises for an unknown user)
        if path.suffix != ".md" or not os.path.isfile(path):  # noqa: PTH113
            original, language = split_language(name)
            if language:
                return self.program_path(original)  # a translation shares it
            raise ConfigError(
                f'"{name[:80]}" is not a template\'s name or .md file.{did_you_mean(name, self._paths())} '
                "A program is kept beside its template, so put the text in a file such as prompts/job.md."
            )
        if path.parent == self._folders[1] != self._folders[0]:
            raise ConfigError(f'The template "{name}" comes with tooldeck. Copy {path} into {self._folders[0]} first.')
        return path.with_suffix(".py")

    def default_system_prompt(self) -> str:
        """The one that comes with tooldeck."""
        return Template.read(self._folders[1] / "system.md").text

    def system_prompt(self, prompt: str | os.PathLike[str] | None) -> str:
        """A name in the library, a file, or the text itself."""
        if prompt is None:
            # Someone else's prompts/system.md must not replace ours just because they work in that folder.
            config = self._view.config
            own = config.workspace / "prompts" / "system.md"
            return Template.read(own).text if config.path and own.is_file() else self.default_system_prompt()
        template = self.local(prompt)
        if template:
            return template.text
        hint = did_you_mean(str(prompt), self._paths(), cutoff=0.7) if _NAME.fullmatch(str(prompt)) else ""
        if hint:
            raise ConfigError(f'There is no prompt named "{prompt}".{hint}')
        return str(prompt)

    async def all(self, inventory: "Inventory | None" = None) -> list[Template]:
        """The files first, then the servers' prompts. Unless it is given an inventory, it waits for the servers."""
        templates, self.problems = await loop.in_thread(self._read_all)
        for server, catalogue in (inventory or await self._view.inventory()).whole.items():
            templates += [_from_server(server, prompt) for prompt in catalogue.prompts]
        return templates

    async def search(self, question: str) -> list[Template]:
        """Task templates, nearest first."""
        tasks = [template for template in await self.all() if template.kind == "task"]
        return await loop.in_thread(nearest, tasks, question)

    async def find(self, wanted: str | os.PathLike[str] | Template) -> Template:
        """By name, by path, or by the nearest question."""
        if isinstance(wanted, Template):
            return wanted
        return await loop.in_thread(self.local, wanted) or await self.listed(str(wanted))

    async def listed(self, wanted: str) -> Template:
        """By name or by the nearest question, never by path: for what a remote client asks."""
        template = await loop.in_thread(self._named, wanted)  # then no server need start to list its prompts
        if template:
            return template
        by_name = {template.name: template for template in await self.all()}
        if wanted in by_name:
            return by_name[wanted]
        is_name = _NAME.fullmatch(split_language(wanted)[0])  # a mistyped name is never guessed at
        found = [] if is_name else await self.search(wanted)
        if found:
            return found[0].in_language("zh") if phrasing.is_chinese(wanted) else found[0]
        hint = did_you_mean(wanted, [*by_name, *self._paths()])
        why = f'No template fits "{wanted}".{hint} List them: tooldeck prompts'
        raise ConfigError(coded("no_such_template", why, subject=wanted))

    async def for_rows(self, wanted: str | os.PathLike[str], *, has_files: bool = False) -> Template:
        """A name, a file or the text itself. Never a guess: it will be run many times."""
        if isinstance(wanted, str) and "{" in wanted and not os.path.isfile(wanted):  # noqa: PTH113
            return Template(wanted)
        template = await loop.in_thread(self.local, wanted)
        if template:
            return template
        if not _NAME.fullmatch(split_language(str(wanted))[0]):
            if has_files:  # the same words for each row's files
                return Template(str(wanted))
            raise ConfigError(
                f'"{wanted}" is not a template\'s name or file, and has no {{column}} to fill in. Add one.'
            )
        return await self.listed(str(wanted))

    async def task_from(
        self, task: str | None, template: Template | None, variables: Mapping[str, object] | None
    ) -> str:
        """A run's text: the filled template, and then the task. With variables alone, the task is the template."""
        if not isinstance(task, str | None):
            raise ConfigError(f"A task is text, not {type(task).__name__}.")
        check_length(len(task or ""))
        if template:
            task = "\n\n".join(filter(None, [await self.fill(template, variables or {}), task]))
        elif variables is not None:
            task = Template(task or "").fill(variables)
        if not (task and task.strip()):
            raise ConfigError("The task is empty. Say what to do, or name a template.")
        check_length(len(task))
        return encodable(task)

    async def fill(self, template: Template, variables: Mapping[str, object]) -> str:
        """The template's text, once it has every value and server that it needs."""
        values = template.values(variables)
        if template.source:
            given = {name: value for name, value in values.items() if value}
            return await self._view.fill_prompt(*template.source, given)
        await self.check_servers(template)
        return template.fill(variables)

    async def check_servers(self, template: Template) -> None:
        """Every server that it names must be usable."""
        for server in template.servers:
            inventory = await self._view.inventory()
            if server not in inventory.catalogues:  # one that failed since it was listed is tried again when called
                problem = self._lack_of(server, template, inventory, template.language)
                if problem:
                    raise ConfigError(problem)

    def obstacle(self, template: Template, inventory: "Inventory", language: str) -> str | None:
        """Why it cannot run, as far as is known now."""
        problems = (self._lack_of(server, template, inventory, language) for server in template.servers)
        return next(filter(None, problems), None)

    def _lack_of(self, server: str, template: Template, inventory: "Inventory", language: str) -> str | None:
        entry, problem = self._view.entries.get(server), inventory.unavailable.get(server)
        if not self._view.scope.reaches(server):
            why = message("out of scope", language)
        elif not (entry and entry.enabled):
            why = message("not configured", language)
        elif problem and entry.session != "thread":  # that one waits for a run's thread
            unset = _UNSET.match(problem)
            fault = "variable unset" if unset else "server down"
            why = message(fault, language, problem=problem, variable=unset[1] if unset else "")
        else:
            return None
        name = template.title if template.language and template.title else template.name
        return message("needs a server", language, name=name, server=server, why=why)

    def _named(self, wanted: str) -> Template | None:
        paths = self._paths()
        name, language = (wanted, "") if wanted in paths else split_language(wanted)
        return _translated(Template.read(paths[name]), language) if name in paths else None

    def _read_all(self) -> tuple[list[Template], dict[str, str]]:
        templates, problems = [], {}
        for name, path in self._paths().items():
            try:
                templates.append(Template.read(path))
            except ConfigError as error:
                problems[name] = str(error)
        return templates, problems

    def _paths(self) -> dict[str, Path]:
        return {path.stem: path for folder in reversed(self._folders) for path in sorted(folder.glob("*.md"))}


def split_language(wanted: str) -> tuple[str, str]:
    """`trip@zh` as `trip` and `zh`. The language is empty if there is none."""
    name, _, language = wanted.rpartition("@")
    return (name, language) if name and LANGUAGE.fullmatch(language) else (wanted, "")


def nearest(templates: list[Template], question: str) -> list[Template]:
    """By their words in any language, and then those of which it is part of a word. Blocks."""
    loop.load("tooldeck.search.keywords")  # its stemmers are slow to import
    from tooldeck.search.keywords import KeywordIndex

    texts = [_found_by(template) for template in templates]
    scores = KeywordIndex(texts).scores(question)
    part = question.strip().casefold()
    positions = sorted(scores, key=scores.__getitem__, reverse=True)
    positions += [position for position, text in enumerate(texts) if part and part in text.casefold()]
    return [templates[position] for position in dict.fromkeys(positions)]


def _found_by(template: Template) -> str:
    phrases = [template.name]
    for version in template.versions:
        phrases += [version.title, version.description, *version.questions]
    return " ".join(dict.fromkeys(phrases))


def _translated(template: Template, language: str) -> Template:
    translated = template.in_language(language)
    if language and translated is template:
        names = ", ".join(version.name for version in template.versions)
        raise ConfigError(f'The template "{template.name}" has no translation "{language}". Use one of: {names}.')
    return translated


def _from_server(server: str, prompt: JsonObject) -> Template:
    arguments = [item for item in prompt.get("arguments") or () if isinstance(item, dict) and "name" in item]
    return Template(
        "",
        f"{server}:{prompt['name']}",
        str(prompt.get("description") or ""),
        defaults={item["name"]: None if item.get("required") else "" for item in arguments},
        source=(server, prompt["name"]),
        title=str(prompt.get("title") or ""),
        labels={item["name"]: str(item["title"]) for item in arguments if item.get("title")},
    )
