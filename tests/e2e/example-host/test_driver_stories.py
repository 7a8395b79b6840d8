"""Tells the example host each driver story that needs nothing which it leaves out."""

import json
import sqlite3
import subprocess
from pathlib import Path

import pytest
from wasmtime.component import Component

import host
from host import ENGINE, Guard, Record

ROOT = Path(__file__).parents[3]
CALL = Record(scope="chat", id="c1", server="", tool="charge", args='{"amount":500}', context="{}")


class Cancelled(BaseException):
    pass


def stories():
    for path in sorted((ROOT / "tests/contract/driver-stories").glob("*.txt")):
        head, *told = path.read_text().split("\nstory ")
        assert head.splitlines()[0] == "driver-stories 1"
        yield from (pytest.param(story, id=story.splitlines()[0]) for story in told if "\nneeds " not in story)


@pytest.fixture(scope="module")
def story_guard():
    built = subprocess.check_output([ROOT / "guest/build", "--wrapper", "story-guard"], text=True)
    return Component.from_file(ENGINE, built.strip())


@pytest.mark.parametrize("story", list(stories()))
def test_story(story, story_guard, monkeypatch):
    """The host has one thread, so the story is read beforehand, and what happened is compared with it afterwards."""

    def lines(verb):
        return [line.removeprefix(f"{verb} ") for line in story.splitlines() if line.startswith(f"{verb} ")]

    db, runs = sqlite3.connect(":memory:"), []
    guard = Guard(story_guard, db, {"story.txt": story})
    names, endings = [line.split(" ")[0] for line in lines("run")], dict(line.split(" ") for line in lines("end"))

    def cancel_if(line):
        if f"\n{line}\n" in story and not cancellations:
            cancellations.append(line)
            raise Cancelled

    def run(request):
        runs.append(f"{request.tool} {request.args}")
        cancel_if("cancel")
        kind, _, value = endings.get(names[len(runs) - 1], "silence").partition("=")
        if kind == "silence":
            raise TimeoutError
        return kind, value if kind == "returned" else json.dumps({"type": "Error", "message": value})

    class FirstStep:
        """Cancels as soon as the host looks at it."""

        def __getattr__(self, name):
            cancel_if("cancel-in-first-hook")
            return getattr(self.step, name)

    def hook(name, *args, real=guard.hook):
        if name != "before-call":
            return real(name, *args)
        first = FirstStep()
        first.step = real(name, *args)
        return first

    cancellations = []
    monkeypatch.setattr(host.time, "sleep", lambda _: cancel_if("cancel"))
    monkeypatch.setattr(guard, "hook", hook)
    try:
        with guard.call(CALL, run) as (result, notice):
            kind, value = result or ("none", "{}")
            bodies = {"returned": f"returned={value}", "raised": f"raised={json.loads(value).get('message')}"}
            answer = [bodies.get(kind), notice and f"notice={notice}"]
    except Cancelled:
        answer = ["cancelled"]

    hooks = [json.loads(event)["hook"] for (event,) in db.execute("SELECT event FROM events")]
    assert hooks == [line.split(" => ")[0] for line in lines("hook") if not line.endswith(("trap", "stray-pass"))]
    assert runs == [line.split(" ", 1)[1] for line in lines("run")]
    seen = ("returned=", "raised=", "notice=", "cancelled")
    assert list(filter(None, answer)) == [word for word in lines("answer")[0].split(" ") if word.startswith(seen)]
