import pytest
from browsing import DESKTOP, chromium
from desk import PATIENCE_S, Desk
from e2e.postgres.server import Server
from playwright.sync_api import expect
from receiver import Receiver

expect.set_options(timeout=PATIENCE_S * 1000)


@pytest.fixture(scope="session")
def postgres():
    with Server("-c", "fsync=off") as server:
        yield server


@pytest.fixture
def desk(request, tmp_path):
    """On SQLite, unless a test's parameter says "postgres"."""
    ledger = None
    if getattr(request, "param", None) == "postgres":
        server = request.getfixturevalue("postgres")
        ledger = server.url(server.new_database()) + "?connect_timeout=60"
    with Desk(tmp_path, ledger) as desk:
        yield desk


@pytest.fixture
def agent(desk):
    return desk.agent()


@pytest.fixture
def console(desk, agent):
    return desk.console()


@pytest.fixture
def receiver():
    receiver = Receiver()
    yield receiver
    receiver.server.shutdown()
    receiver.server.server_close()


@pytest.fixture(scope="session")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    """A test fails if its page throws, breaks the content policy, opens an alert, or loads anything from elsewhere."""
    context = browser.new_context(viewport=DESKTOP, locale="en-GB")
    context.set_default_timeout(PATIENCE_S * 1000)
    page, faults = context.new_page(), []
    page.on("pageerror", lambda it: faults.append(it))
    page.on("dialog", lambda it: faults.append(it))
    page.on("console", lambda it: it.type == "error" and "Failed to load resource" not in it.text and faults.append(it))
    page.on("request", lambda it: it.url.startswith("http://127.0.0.1:") or faults.append(it))
    yield page
    context.close()
    assert faults == []
