"""2,000 tasks, 50 at a time, while servers are killed at random: python benchmarks/soak.py

Exits 1 unless every task has its own answer or a named error, memory and open files stay flat, and no process is left.
"""

import asyncio
import collections
import contextlib
import gc
import os
import random
import sys
import tempfile
import time
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support import drop_developers_settings
from support.model import ScriptedModel, call, script
from support.servers import RemoteLab, lab

from tooldeck import Agent

TASKS, AT_ONCE, WAVES = 2000, 50, 4
SECONDS_BETWEEN_KILLS = 1.5
ME = psutil.Process()


async def kill_at_random(remotes, counts, stop):
    chance = random.Random(1)
    while not stop.is_set():
        await asyncio.sleep(chance.uniform(0, 2 * SECONDS_BETWEEN_KILLS))
        with contextlib.suppress(psutil.Error):
            local = [child for child in ME.children() if child.cmdline()[-1:] == lab()["args"]]
            victim = chance.choice([*remotes, *local])
            victim.kill()
            counts["servers killed"] += 1
            if victim in remotes:
                await asyncio.to_thread(victim.start)


async def one_task(agent, number, server):
    result = await agent.arun(
        script([call(f"{server}__sleep", seconds=0.05), call(f"{server}__echo", text=f"<{number}>")])
    )
    if not result.ok:
        return f"WRONG: {result.error}"
    if result.answer == f"slept\n<{number}>":
        return "own answer"
    expected = ("slept", f"<{number}>")
    sound = [
        made.result == want or (made.is_error and f'Server "{server}"' in made.result)
        for made, want in zip(result.tool_calls, expected, strict=True)
    ]
    return "named error" if all(sound) else f"WRONG: {result.answer}"


async def soak(config, remotes):
    counts, samples, names = collections.Counter(), [], list(config)

    async def work(numbers):
        for number in numbers:
            counts[await one_task(agent, number, names[number % len(names)])] += 1

    async with Agent(config) as agent:
        for wave in range(WAVES):
            stop, numbers = asyncio.Event(), iter(range(wave, TASKS, WAVES))
            killer = asyncio.create_task(kill_at_random(remotes, counts, stop))
            await asyncio.gather(*(work(numbers) for _ in range(AT_ONCE)))
            stop.set()
            await killer
            for name in names:  # each must come back, and the samples must compare like with like
                while await one_task(agent, 0, name) != "own answer":
                    await asyncio.sleep(0.5)
            gc.collect()
            samples.append((ME.memory_info().rss >> 20, ME.num_fds()))
    return counts, samples


if __name__ == "__main__":
    began = time.monotonic()
    with tempfile.TemporaryDirectory() as home, ScriptedModel(keep=False) as model:
        drop_developers_settings()
        os.environ |= {**model.environment, "TOOLDECK_MODEL": "scripted", "TOOLDECK_HOME": home}
        with RemoteLab("sse") as sse, RemoteLab("http") as http:
            config = {"one": lab(), "two": lab(), "sse": {"url": sse.url}, "http": {"url": http.url}}
            counts, samples = asyncio.run(asyncio.wait_for(soak(config, [sse, http]), 900))
    left = ME.children(recursive=True)
    print(dict(counts), f"in {time.monotonic() - began:.0f} s")
    print("(MB, open files) after each quarter:", samples, "\nprocesses left:", len(left))
    # Idle connections to the model, up to the pool's size at both ends, come and go.
    flat = samples[-1][0] <= samples[0][0] * 1.1 and samples[-1][1] <= samples[0][1] + 64
    sys.exit(0 if flat and not left and not any(key.startswith("WRONG") for key in counts) else 1)
