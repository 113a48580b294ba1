"""Kills, cancels and times out tasks, approvals, retried nodes and batch rows, and looks for breaches of two rules:
nothing from one run reaches another, and a write is sent at most once. Exits with 1 if it finds any.

    python benchmarks/chaos.py [--faults 200] [--seed 1] [--programs]

The seed fixes the work and the faults' moments. Where a moment falls also depends on the machine's speed.
"""

import argparse
import importlib.util
import itertools
import json
import multiprocessing
import os
import random
import re
import signal
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent / "tests"))

import chaos_victims  # noqa: E402
from support import drop_developers_settings  # noqa: E402
from support.model import ScriptedModel, call, error, script  # noqa: E402
from support.servers import lines, write_config  # noqa: E402

from tooldeck.batch.marks import MARKS  # noqa: E402

KINDS = ("task", "approval", "node", "outer_node", "calling_node", "batch", "neighbours")
PROGRAM_KINDS = ("program", "program_node", "code")
FAULTS_A_JOB = 3
JOBS_AT_ONCE = 3
PATIENCE = 120  # seconds for one process
# Imported once by the process that forks the victims.
WARM = ["__main__", "openai.resources.chat", "langchain_openai", "mcp", "jsonschema", "chardet", "filelock"]
WARM += [f"tooldeck.{name}" for name in ("agent.runner", "agent.graph.node", "agent.programs.step")]
WARM += [f"tooldeck.{name}" for name in ("models.compatible", "batch.batch")]
SAYS_UNKNOWN = re.compile(r"outcome (of this call )?is unknown|may have had effects")
TAG = re.compile(r'"tag": ?"([\w-]+)"')
WRITES = ("pay", "jot", "send_mail", "note")
CRASHES = 0.06  # the share of writes whose server exits before it answers


class Model(ScriptedModel):
    """Uses the same call ids in every reply, and refuses each request of a node once, so that the node is retried.

    It makes each call whose outcome is unknown a second time. When a program hands over, it takes no notice of the
    calls that were made, and begins the task again.
    """

    def __init__(self):
        super().__init__(keep=False)
        self.asked, self.refused, self.tried_again = Counter(), set(), 0
        self.told = set()  # the writes of earlier attempts that a system prompt has listed, each with its job

    def handle(self, request):
        try:
            messages = request.json()["messages"]
        except ValueError:
            return error(400, "its sender was killed half-way")
        job = re.search(r"job (\w+) (\d+)", json.dumps(messages))
        if job:
            self.asked[job[0]] += 1
            self.told.update((job[0], tag) for tag in TAG.findall(messages[0]["content"]))
            if job[1].endswith("node") and (job[0], len(messages)) not in self.refused:
                self.refused.add((job[0], len(messages)))
                return error(400, "a hiccup")
        return super().handle(request)

    def compose(self, body):
        messages = body["messages"]
        handed = [position for position, said in enumerate(messages) if "handed it over" in str(said["content"])]
        if handed:
            messages = [*messages[:2], *messages[handed[0] + 1 :]]
        first_tries, unknown = without_second_tries(messages)
        self.tried_again += len(unknown)
        if unknown:
            message = {"role": "assistant", "content": None, "tool_calls": unknown}
        else:
            message = super().compose({**body, "messages": first_tries})
        for position, made in enumerate(message.get("tool_calls", [])):
            made["id"] = f"call_{position}"
        return message


def without_second_tries(messages):
    """Return the messages that count as steps of the script, and the last reply's calls that are to be tried again."""
    kept, seen, calls, unknown, is_second_try = [], set(), {}, [], False
    for message in messages:
        if message["role"] == "assistant":
            calls, unknown = {made["id"]: made for made in message.get("tool_calls", [])}, []
            tags = {tag for made in calls.values() for tag in TAG.findall(made["function"]["arguments"])}
            is_second_try = bool(tags) and tags <= seen
            seen |= tags
        elif message["role"] == "tool" and not is_second_try and SAYS_UNKNOWN.search(message["content"]):
            unknown.append(calls[message["tool_call_id"]])
        if not is_second_try:
            kept.append(message)
    return kept, [made for made in unknown if made["function"]["name"] != "run_code"]


class Job:
    """One piece of work in a folder of its own. It is interrupted a few times, and then left to finish."""

    def __init__(self, number, kinds, seed, root, model, processes):
        self.kind, self.random = kinds[number % len(kinds)], random.Random(f"{seed} {number}")
        self.name, self.folder = f"job {self.kind} {number}", root / str(number)
        self.model, self.processes, self.tags = model, processes, itertools.count()
        self.faults, self.breaches = Counter(), []
        self.scripts = []  # the tags of each task's writes, in their order

    def run(self):
        self.folder.mkdir()
        bank = {"command": sys.executable, "args": ["-S", str(HERE / "chaos_server.py")], "cwd": str(self.folder)}
        down = {"down": {"command": sys.executable, "args": ["-S", "-c", ""]}} if self.kind == "batch" else {}
        write_config(self.folder / "servers_config.json", bank=bank | {"sampling": True}, **down)
        if self.kind == "neighbours":
            faults = self.random.choices(["cancellation", "time-out"], k=FAULTS_A_JOB)
            self.end(self.start(self.random.random(), faults))
        else:
            tasks = [self.new_task() for _ in range(3 if self.kind == "batch" else 1)]
            weights = [1, 0, 0] if self.kind in PROGRAM_KINDS else [3, 1, 1]
            for fault in self.random.choices(["kill", "cancellation", "time-out"], weights, k=FAULTS_A_JOB):
                self.vary_batch(tasks)
                self.interrupt(tasks, fault)
            self.vary_batch(tasks, is_last=True)
            self.end(self.start(tasks, None))
        self.faults.update(self.read("faults"))
        return self

    def vary_batch(self, tasks, is_last=False):
        """Move the rows, and choose the wordings and marks of the next process's commands. The last has them all."""
        if self.kind != "batch":
            return
        rows = [*tasks, *(f"A row with no calls, number {number}" for number in range(self.random.randint(1, 2)))]
        self.random.shuffle(rows)
        (self.folder / "rows.jsonl").write_text("".join(json.dumps({"task": row}) + "\n" for row in rows), "utf-8")
        marks = self.random.sample([*MARKS, "all"], k=len(MARKS) + 1)
        wordings = self.random.sample(["{task}", "Now: {task}"], k=2)
        commands = list(zip(itertools.cycle(wordings), marks if is_last else marks[:1]))
        if is_last:  # a mark reopens only rows that were finished under the same wording
            commands += [(commands[-1][0], mark) for mark in marks]
        (self.folder / "commands").write_text(json.dumps(commands), encoding="utf-8")

    def new_task(self):
        def step(tool):
            waits = {name: round(self.random.uniform(0, 0.08), 3) for name in ("before", "after")}
            crashes = {"crashes": True} if self.random.random() < CRASHES else {}
            return call(tool, tag=f"{tool}-{next(self.tags)}", **waits, **crashes)

        count = 8 if self.kind in PROGRAM_KINDS else 5
        sizes = self.random.choices([1, 2], k=count)
        steps = [[*map(step, self.random.choices(WRITES, [3, 1, 1, 1], k=size))] for size in sizes]
        self.scripts.append([arguments["tag"] for calls in steps for _, arguments in calls])
        if self.kind == "batch":
            steps.insert(0, [call("look_elsewhere")])  # which fails, and so marks the row
        elif self.kind == "code":
            steps = [[call("run_code", code=program_for(steps, catches=True))]]
        elif self.kind in PROGRAM_KINDS:
            (self.folder / "job.md").write_text("{task}", encoding="utf-8")
            (self.folder / "job.py").write_text(
                program_for(steps, catches=self.random.random() < 0.6), encoding="utf-8"
            )
        return f"{self.name} " + script(*steps)

    def interrupt(self, tasks, fault):
        """A signal comes a random time after a random sign of life, so it lands among the calls on any machine."""
        signs, delay = self.random.randint(1, 4), self.random.uniform(0, 0.08)
        if fault == "time-out":
            self.end(self.start(tasks, signs * 0.1 + delay))
            return
        awaited = self.signs_of_life() + signs
        victim, deadline = self.start(tasks, None), time.monotonic() + PATIENCE
        while victim.is_alive() and self.signs_of_life() < awaited and time.monotonic() < deadline:
            time.sleep(0.005)
        time.sleep(delay)
        if victim.is_alive() and not (self.folder / "listed").exists():
            if fault == "kill" or sys.platform == "win32":
                victim.kill()
                self.faults["kill"] += 1
            else:
                os.kill(victim.pid, signal.SIGINT)
                self.faults[fault] += 1
        self.end(victim)

    def signs_of_life(self):
        return self.model.asked[self.name] + len(self.read("ledger"))

    def start(self, *arguments):
        given = [self.folder, self.model.environment, self.kind, *arguments]
        victim = self.processes.Process(target=chaos_victims.main, args=given)
        victim.start()
        return victim

    def end(self, victim):
        victim.join(PATIENCE)
        if victim.is_alive():
            victim.kill()
            self.breaches.append("a process hung")

    def read(self, name):
        return lines(self.folder / name)

    def findings(self):
        yield from [*self.breaches, *dict.fromkeys(self.read("breaches"))]
        ledger = Counter(self.read("ledger"))
        for tag, times in ledger.items():
            if times > 1:
                yield f"rule 2: {tag} ran {times} times"
            if tag.startswith("pay") and self.kind != "batch" and tag not in self.read("approved"):
                yield f"rule 2: {tag} ran without being shown"
        if not self.read("listed"):
            yield f"it never finished: {self.read('stderr')[-3:]}"
            return
        listed = self.listed()
        for tag in ledger.keys() | listed.keys():
            result = listed.get(tag, "")
            if result.endswith("it was not run.") and (self.name, tag) in self.model.told:
                continue  # an earlier attempt made it, the model was told so, and its repeat ran out of time
            if (result == f"done {tag}") != (tag in ledger) and not SAYS_UNKNOWN.search(result):
                yield f"rule 2: {tag} ran {ledger[tag]} times, but its result is {result!r}"
        for tags in self.scripts:
            yield from (f"{tag} was left out" for tag in tags if tag not in listed)
            done = [tag for tag in tags if listed.get(tag) == f"done {tag}"]
            ran = [tag for tag in ledger if tag in done]
            if ran != done:
                yield f"the writes {done} ran as {ran}"

    def listed(self):
        pairs = json.loads("".join(self.read("listed")) or "[]")
        pairs.sort(key=lambda pair: not pair[1].endswith("it was not run."))  # a second try that ran out of time
        return {tag: re.sub("</?result>", "", result) for tag, result in pairs}


def program_for(steps, catches):
    """One that does not catch errors hands over at an unknown outcome. Its reads make it long enough to be folded."""
    return f"""
import asyncio

async def make(tool, arguments):
    try:
        await {{"pay": pay, "jot": jot, "send_mail": send_mail, "note": note}}[tool](**arguments)
    except RuntimeError:
        {"pass" if catches else "raise"}

for step in {steps!r}:
    for _ in range(3):
        await look()
    await asyncio.gather(*[make(tool, arguments) for tool, arguments in step])
"""


def process_maker():
    if "forkserver" not in multiprocessing.get_all_start_methods():
        return multiprocessing.get_context("spawn")
    missing = [name for name in WARM if name != "__main__" and not importlib.util.find_spec(name)]
    assert not missing, f"WARM names {missing}, which the forking process would skip in silence"
    # The forking process does not inherit sys.path.
    os.environ["PYTHONPATH"] = os.pathsep.join(sys.path)
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload(["chaos_victims", *WARM])
    return processes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=200, help="go on until so many have landed")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--programs", action="store_true", help="kill programs that pause, instead")
    options = parser.parse_args()
    kinds = PROGRAM_KINDS if options.programs else KINDS
    drop_developers_settings()
    jobs, faults, began, processes = [], Counter(), time.monotonic(), process_maker()
    with tempfile.TemporaryDirectory() as root, Model() as model, ThreadPoolExecutor(JOBS_AT_ONCE) as pool:
        while faults.total() < options.faults and len(jobs) < options.faults:
            count = max(1, (options.faults - faults.total()) // FAULTS_A_JOB)
            numbers = range(len(jobs), len(jobs) + count)
            more = [Job(number, kinds, options.seed, Path(root), model, processes) for number in numbers]
            jobs += pool.map(Job.run, more)
            faults = sum((job.faults for job in jobs), Counter())
        findings = [f"{job.name}: {finding}" for job in jobs for finding in job.findings()]
        handed_over = sum(job.read("ran_by")[-1:] == ["both"] for job in jobs)
        marks = Counter(mark for job in jobs for mark in job.read("marks"))
        ran = sum(len(job.read("ledger")) for job in jobs)
        unknown = sum(bool(SAYS_UNKNOWN.search(result)) for job in jobs for result in job.listed().values())
    if faults.total() < options.faults:
        findings.append("too few faults landed")
    print(f"{faults.total()} faults {dict(faults)} in {len(jobs)} jobs, in {time.monotonic() - began:.0f} s")
    print(f"{ran} calls in the ledger; {unknown} reported with an unknown outcome; {len(findings)} breaches")
    print(f"{model.tried_again} calls with an unknown outcome were tried again by the model")
    if options.programs:
        print(f"{handed_over} programs handed over")
    else:
        print(f"Marks on the batch rows that wrote: {dict(marks)}")
    print(*findings, sep="\n")
    return bool(findings)


if __name__ == "__main__":
    sys.exit(main())
