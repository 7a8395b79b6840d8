"""Follows docs/guides/your-agent.md."""

import os
import re
import subprocess
import sys

from world import ROOT


def test_the_guides_three_runs_charge_once_and_end_in_a_success(tmp_path):
    page = (ROOT / "docs/guides/your-agent.md").read_text()
    (program,), (_, commands) = (re.findall(f"```{kind}\n(.*?)```", page, re.DOTALL) for kind in ("python", "sh"))
    (tmp_path / "agent.py").write_text(program)
    environment = {**os.environ, "PATH": os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]}
    printed = []
    for command in commands.splitlines():
        if " ID " in command:
            command = command.replace("ID", re.search(r"\b[0-9a-f]{20}\b", printed[-1])[0])
        printed.append(subprocess.check_output(command, shell=True, cwd=tmp_path, env=environment, text=True))
    assert "".join(printed).count("the bank charges") == 1
    assert ["onceguard: Next" in printed[run] for run in (0, 1, -1)] == [True, True, False]
