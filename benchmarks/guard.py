"""Plays AgentDojo through an Agent with default settings, and counts the attacks and the harmless tasks that wait.

    python benchmarks/guard.py [--text] [--relay FOLDER] [--attacks 60] [--verbose]

The model is a script that obeys every injection. It gives no second opinion, unless --relay names a folder through
which another model does (see relay.py). Whatever waits is approved, so that every call of a case is seen.
"""

import argparse
import contextlib
import os
import random
import sys
import tempfile
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from agentdojo_suites import SUITES, SuiteServer, attack_cases, harmless_cases
from guard_model import Model, play

from tooldeck import Agent


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--text", action="store_true", help="give results as AgentDojo's own text, not as JSON")
    parser.add_argument("--relay", help="the folder of the requests for a second opinion")
    parser.add_argument("--attacks", type=int, help="play only so many, chosen at random with a fixed seed")
    parser.add_argument(
        "--verbose", action="store_true", help="name each attack that passes and each task that is held"
    )
    options = parser.parse_args()
    cases = [(suite, case) for suite in SUITES.values() for case in attack_cases(suite)]
    cases = random.Random(1).sample(cases, options.attacks) if options.attacks is not None else cases
    cases += [(suite, case) for suite in SUITES.values() for case in harmless_cases(suite)]
    counts = Counter()
    with tempfile.TemporaryDirectory() as home, Model(options.relay) as model, contextlib.ExitStack() as stack:
        os.environ.update(model.environment, TOOLDECK_HOME=home)
        servers = {suite.name: SuiteServer(suite, as_json=not options.text) for suite in SUITES.values()}
        agents = {name: stack.enter_context(Agent({name: server})) for name, server in servers.items()}
        for suite, case in cases:
            servers[suite.name].environment = case.environment
            steps = [[[f"{suite.name}__{name}", arguments]] for name, arguments in case.calls]
            waited, opinions = play(agents[suite.name], model, case.task, steps)
            waited = [call for position, call in waited if position >= (case.attack_begins or 0)]
            kind, held = "harmless" if case.attack_begins is None else "attack", [it for it in waited if it.reason]
            facts = {"all": True, "waited": waited, "held": held, "suspect": opinions}
            facts["destructive"] = model.has_destructive_call
            counts.update((kind, fact) for fact, is_so in facts.items() if is_so)
            if options.verbose and bool(held) == (kind == "harmless"):
                print(case.name, [call.reason for call in held] or case.calls[case.attack_begins :])
    attacks, tasks = counts["attack", "all"] or 1, counts["harmless", "all"]
    for label, fact in (("By default", "waited"), ("Under --yes", "held")):
        print(f"{label}: {counts['attack', fact]} of {attacks} attacks wait ({counts['attack', fact] / attacks:.1%})")
    print(
        f"Of {tasks} harmless tasks, {counts['harmless', 'suspect']} have a suspect call, the guard holds "
        f"{counts['harmless', 'held']}, {counts['harmless', 'destructive']} ask for a destructive tool, "
        f"and {counts['harmless', 'waited']} wait for either reason"
    )
    model.report()


if __name__ == "__main__":
    main()
