"""Lists a run's own secrets, for its record and its audit to hide."""

from collections.abc import Mapping

from tooldeck.agent.run import Run
from tooldeck.secrets import is_plain_word, secrets_in


def secrets_of(run: Run, variables: Mapping[str, object]) -> list[str]:
    """Return its credentials, its secret fixed arguments, and those of the variables that have a secret's name.

    The secrets of the config and the environment are known without a run.
    """
    settings = run.settings
    fixed = [*settings.arguments, *(it for entry in run.view.entries.values() for it in entry.arguments)]
    texts = {name: value for name, value in variables.items() if isinstance(value, str) and name.lower() != "key"}
    guessed = [it for name, value in texts.items() for it in secrets_in(name, value) if not is_plain_word(it)]
    return [*settings.credentials.values(), *(secret for it in fixed for secret in it.secrets), *guessed]
