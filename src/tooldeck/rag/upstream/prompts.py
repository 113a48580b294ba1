"""GraphRAG's prompts, or the project's own, made to answer in the documents' language."""

from graphrag.prompts.index.community_report import COMMUNITY_REPORT_PROMPT
from graphrag.prompts.index.extract_claims import EXTRACT_CLAIMS_PROMPT
from graphrag.prompts.index.extract_graph import GRAPH_EXTRACTION_PROMPT
from graphrag.prompts.index.summarize_descriptions import SUMMARIZE_PROMPT

from tooldeck.errors import ConfigError
from tooldeck.progress import Progress
from tooldeck.rag.settings import MAX_BYTES, Project
from tooldeck.text import read_text

_SAME_LANGUAGE = "the language of the text (Chinese text gives Chinese, with names exactly as it writes them)"
_EDITS = {
    "Return output in English": f"Return output in {_SAME_LANGUAGE}",
    "Make sure it is written in third person,": "Write it in the language of the descriptions, in third person,",
    "Limit the total report length to": "Write in the language of the input. Limit the total report length to",
    # Prompts from 2.x have these, on which 3.x fails for every passage.
    "{tuple_delimiter}": "<|>",
    "{record_delimiter}": "##",
    "{completion_delimiter}": "<|COMPLETE|>",
}
# Each step's setting, its default prompt, and the fields that GraphRAG fills in.
STEPS = {
    "extract_graph": ("prompt", GRAPH_EXTRACTION_PROMPT, "input_text entity_types"),
    "summarize_descriptions": ("prompt", SUMMARIZE_PROMPT, "entity_name description_list max_length"),
    "extract_claims": ("prompt", EXTRACT_CLAIMS_PROMPT, "input_text claim_description entity_specs"),
    "community_reports": ("graph_prompt", COMMUNITY_REPORT_PROMPT, "input_text max_report_length"),
}


def indexing_prompt(project: Project, step: str, progress: Progress) -> str:
    """Return the prompt for one of STEPS."""
    setting, default, fields = STEPS[step]
    return load_prompt(project, f"{step}.{setting}", default, fields, progress)


def load_prompt(project: Project, setting: str, default: str, fields: str, progress: Progress) -> str:
    """Return the prompt in the setting's file, else the default. GraphRAG would not say that a file is missing."""
    prompt, path = default, project.path(setting)
    if path.name == "drift_search_reduce_prompt.txt" and not path.is_file():
        path = path.with_name("drift_reduce_prompt.txt")  # `graphrag init` names the one and writes the other
    if path.is_file():
        prompt = read_text(path, max_bytes=MAX_BYTES)
    elif project.get(setting):
        progress.say(f"{setting} names {project.get(setting)}, which is missing, so GraphRAG's own prompt is used.")
    for before, after in _EDITS.items():
        prompt = prompt.replace(before, after)
    try:
        prompt.format_map(dict.fromkeys(fields.split(), ""))
    except (KeyError, ValueError, IndexError, AttributeError) as error:
        raise ConfigError(
            f"{path} has braces that are not one of its fields ({fields}): {error}. Write a literal brace twice."
        ) from None
    return prompt
