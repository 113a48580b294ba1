"""`init` and `prompts`: a project's files."""

import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tooldeck.cli import options
from tooldeck.cli.terminal.display import plain, print_json, print_rows, summary, tell
from tooldeck.extras import has_extra, installed_from
from tooldeck.jsontypes import JsonObject

if TYPE_CHECKING:
    from tooldeck.prompts.template import Template

_PROJECT_FILES = (
    "agent.py",
    "langgraph.json",
    "servers_config.json",
    ".env.example",
    "servers/*.py",
    "prompts/*.md",
    "evals/*",
    "ragroot/settings.yaml",
    "ragroot/input/*",
)
_IGNORED = ".env\n__pycache__/\n/output/\n/ragroot/*\n!/ragroot/input/\n!/ragroot/settings.yaml\n"


def init(
    context: typer.Context, folder: Annotated[Path, typer.Argument(metavar="[DIR]", show_default=False)] = Path()
) -> None:
    """Write a project to edit: a config, servers, prompts and agent.py. Existing files are kept."""
    from tooldeck.config.locations import bundled

    sources = [path for pattern in _PROJECT_FILES for path in sorted(bundled().glob(pattern)) if path.is_file()]
    files = {path.relative_to(bundled()): path.read_bytes() for path in sources}
    files[Path(".gitignore")] = _IGNORED.encode()
    files |= _for_langgraph_build(folder, files[Path("langgraph.json")])
    for name, content in files.items():
        target = folder / name
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with target.open("xb") as file:
                file.write(content)
            print(f"wrote {target}")
        except FileExistsError:
            print(f"kept  {target}")
    context.obj.allow(folder, folder / "servers_config.json")
    tell("Next: copy .env.example to .env, put a key in it, and run: tooldeck doctor")


def _for_langgraph_build(folder: Path, settings: bytes) -> dict[Path, bytes]:
    """An image gets this copy of tooldeck, never whatever has the name in an index. It can reach a folder, or a URL."""
    source, written = installed_from(), json.loads(settings)
    requirement = f"tooldeck @ {source}"
    if isinstance(source, Path) and source.is_dir() and source.anchor == folder.resolve().anchor:
        relative = Path(os.path.relpath(source, folder.resolve())).as_posix()
        written["dependencies"] = list(dict.fromkeys([relative if relative.startswith(".") else f"./{relative}", "."]))
        requirement = "# tooldeck itself comes from the folder that langgraph.json names."
    elif not isinstance(source, str):
        requirement = "# This copy of tooldeck came from a file. Give a URL that the build can reach: tooldeck @ URL"
    if has_extra("mcp2"):  # or the image would get mcp 1
        requirement += "\nmcp>=2"
    texts = {
        "langgraph.json": json.dumps(written, indent=2, ensure_ascii=False),
        "requirements.txt": f"# For `langgraph build`. Add what your servers need.\n{requirement}",
        ".dockerignore": "**/.env\n.git\n.venv\noutput",
    }
    return {Path(name): f"{text}\n".encode() for name, text in texts.items()}


def prompts(
    query: Annotated[str | None, typer.Argument(help="A name to show, or a question to find the nearest for.")] = None,
    search: Annotated[str | None, typer.Option(help="Only search, even for a template's exact name.")] = None,
    user: options.User = None,
    credential: options.Credentials = None,
    config: options.Config = None,
    project: options.Project = None,
    as_json: options.AsJson = False,
) -> None:
    """List, search and show the prompt templates, with what is counted of their programs."""
    from tooldeck import Toolbox, loop
    from tooldeck.cli import program_counts
    from tooldeck.prompts.library import Library

    with Toolbox(config) as box:
        library = Library(box.view(caller=options.OnBehalf(user, credential).caller()))
        question = search or query
        found = loop.run(library.all())
        named = [template for template in found if template.name == query]
        if named:
            found = named
        elif question:
            found = loop.run(library.search(question))
        file = library.local(query) if query and not named else None
        if file:
            found = named = [file]
    for problem in library.problems.values():
        tell(f"warning: {problem}")
    counts = program_counts.read(project or library.project, found)
    if as_json:
        print_json([_describe(template) | {"program": it} for template, it in zip(found, counts, strict=True)])
    elif named:
        details = {key: value for key, value in _describe(named[0]).items() if value and key != "text"}
        for key, value in details.items():
            if not isinstance(value, str):
                details[key] = json.dumps(value, ensure_ascii=False)
        if counts[0]:
            details["program"] = program_counts.in_words(counts[0])
        print_rows([f"{key}:", value] for key, value in details.items())
        if counts[0]:
            program_counts.print_findings((named[0].original or named[0]).name, counts[0])
        print(f"\n{plain(named[0].text)}")
    elif found:
        print_rows(
            [template.name, template.kind, ", ".join(template.variables), _summary_of(template)] for template in found
        )
        program_counts.print_table({template.name: it for template, it in zip(found, counts, strict=True) if it})
    else:
        tell("No template matches. List them all with: tooldeck prompts")


def _summary_of(template: "Template") -> str:
    translations = [f"({version.name} {version.title}".rstrip() + ")" for version in template.versions[1:]]
    return " ".join([summary(template.description or template.title), *translations]).strip()


def _describe(template: "Template") -> JsonObject:
    names = ("name", "title", "kind", "description", "questions", "variables", "labels", "servers", "output", "text")
    return {**{name: getattr(template, name) for name in names}, "translations": list(template.translations)}
