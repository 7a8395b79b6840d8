"""The listener under `ulimit`."""

import resource
import socket
import urllib.error
from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest
from conftest import wait_until
from test_commands import order


@pytest.fixture
def listen(site):
    server = site.start(*site.script("order_server.py", "stateless", site.folder / "orders")).url

    def under(limits):
        return site.start("sh", "-c", f'{limits} && exec "$@"', "sh", *site.proxy("--listen", "0", "--url", server))

    return under


def crowd(url):
    """1,100 connections that say nothing."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2048), hard))
    connections = ExitStack()
    for _ in range(1100):
        connections.enter_context(socket.create_connection(("127.0.0.1", urlsplit(url).port)))
    return connections


def test_writes_go_on_beside_idle_connections_under_a_soft_limit_on_files_and_4_gib_of_addresses(site, listen):
    proxy = listen("ulimit -S -n 1024 && ulimit -v 4194304")
    with crowd(proxy.url):
        assert not order(proxy.url, "lamp").get("isError")
    assert (site.folder / "orders").read_text() == "lamp\n"


def test_past_a_hard_limit_on_files_a_connection_is_refused_and_the_log_says_why(site, listen):
    proxy = listen("ulimit -n 1024")
    with crowd(proxy.url), pytest.raises(urllib.error.HTTPError) as refused:
        order(proxy.url, "refused")
    assert refused.value.code == 503 and b"too many connections" in refused.value.read()
    wait_until(lambda: "raise `ulimit -n`" in proxy.stderr.read_text())

    def is_served():
        try:
            return order(proxy.url, "lamp")
        except urllib.error.HTTPError:
            return None

    wait_until(is_served)
    assert (site.folder / "orders").read_text() == "lamp\n"
