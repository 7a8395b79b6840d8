"""The official conformance suite, run against a server and then through the proxy. No check may come out worse."""

import json
import re
import shlex
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import pytest

# Just under what passes directly, so that a broken server or suite cannot make the comparison empty.
LEAST_PASSED = {"2025-11-25": 70, "2026-07-28": 150}
# It applies only if the server drops its client in the middle of a call. The proxy resumes such a stream by itself
# and never drops a client, so the suite notes that there was nothing to check.
NOT_APPLICABLE = ("server-sse-polling", "server-sse-disconnect-resume", "INFO")


def run_suite(url, *selection):
    """Counts each (scenario, check, status), and gives the messages of the checks that have one."""
    counts, messages = Counter(), {}
    with tempfile.TemporaryDirectory() as folder:
        command = ["conformance", "server", "--url", url, "--output-dir", folder, *selection]
        subprocess.run(command, stdout=subprocess.DEVNULL, timeout=600, check=False)
        for file in Path(folder).glob("*/checks.json"):
            scenario = re.sub(r"^server-|-\d{4}-\d\d-\d\dT.*", "", file.parent.name)
            for check in json.loads(file.read_text()):
                counts[scenario, check["id"], check["status"]] += 1
                if check.get("errorMessage"):
                    messages[scenario, check["id"]] = check["errorMessage"]
    return counts, messages


def passed(counts):
    return Counter({check[:2]: count for check, count in counts.items() if check[2] == "SUCCESS"})


def worse(direct, proxied):
    """The checks that passed and no longer do, and those that fail in a scenario where none did."""
    lost = set(passed(direct) - passed(proxied)) - ({NOT_APPLICABLE[:2]} if proxied[NOT_APPLICABLE] else set())
    failing = {scenario for scenario, _, status in direct if status == "FAILURE"}
    return lost | {check[:2] for check in proxied if check[2] == "FAILURE" and check[0] not in failing}


def only(counts, scenario):
    return Counter({check: count for check, count in counts.items() if check[0] == scenario})


@pytest.mark.parametrize("revision", LEAST_PASSED)
def test_nothing_that_passes_directly_fails_through_the_proxy(site, revision):
    server = site.start(*site.script("conforming_server.py", "http"))
    direct, messages = run_suite(server.url, "--requirements", revision)
    assert passed(direct).total() >= LEAST_PASSED[revision], messages

    for behind in ["--url", server.url], ["--", *site.stdio_server("conforming_server.py")]:
        url = site.listen(*behind).url
        proxied, _ = run_suite(url, "--requirements", revision)
        print(f"{revision}: {passed(direct).total()} pass directly, {passed(proxied).total()} with {behind[0]}")
        # The suite gives some answers less than a second, which a busy machine can miss.
        for scenario in {scenario for scenario, _ in worse(direct, proxied)}:
            print(f"again: {scenario}")
            again, messages = run_suite(url, "--scenario", scenario, "--spec-version", revision, "--force")
            assert not worse(only(direct, scenario), again), (behind[0], messages)


# The suite calls "draft" what 2026-07-28 added, and its other scenarios need another client.
@pytest.mark.parametrize(("suite", "revision", "scenarios"), [("auth", "2025-11-25", 14), ("draft", "2026-07-28", 11)])
def test_the_proxy_signs_in_as_the_suite_expects_of_a_client(site, suite, revision, scenarios):
    site.browser.write_text(f"#!{sys.executable} -S\nimport sys, urllib.request\nurllib.request.urlopen(sys.argv[1])\n")
    client = shlex.join(site.script("signing_in_client.py"))
    command = ["conformance", "client", "--command", client, "--suite", suite, "--spec-version", revision]
    done = subprocess.run([*command, "--timeout", "300000"], capture_output=True, text=True, check=False)
    print(done.stdout, done.stderr)
    assert len(re.findall(r"✓ auth/\S+: [1-9]\d* passed, 0 failed$", done.stdout, re.MULTILINE)) == scenarios
