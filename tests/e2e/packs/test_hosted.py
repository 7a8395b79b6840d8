"""Servers of hosted services, each over a mock of its API. Effects are counted at the mock."""

import json
from datetime import datetime, timezone
from pathlib import Path

import pytest
from conftest import has_notice, text_of

MODULES = Path(__file__).with_name("node_modules")
MAIL = {"from": "shop@example.com", "to": ["ada@example.com"], "subject": "Your lamp", "text": "It has shipped."}
KEYED, KEYLESS = "resend-mcp", "resend-mcp-keyless"


class Resend:
    """Honours keys as Resend's documentation says, and hangs up after the first mail that it takes."""

    def __init__(self):
        self.mails, self.by_key, self.keys, self.hangs_up = [], {}, [], True

    def respond(self, request, body):
        if request.command == "GET":
            return 200, {"object": "list", "has_more": False, "data": self.mails[::-1]}
        self.keys.append(key := request.headers["Idempotency-Key"])
        sent = json.loads(body)
        batch = sent if isinstance(sent, list) else [sent]
        if not all(mail["subject"] for mail in batch):
            return 422, {"statusCode": 422, "name": "missing_required_field", "message": "Missing `subject` field."}
        if key is None or key not in self.by_key:
            ids = [{"id": f"mail-{len(self.mails) + index}"} for index in range(len(batch))]
            self.mails += [{**mail, **id, "last_event": "sent"} for mail, id in zip(batch, ids, strict=True)]
            self.by_key[key] = {"data": ids} if isinstance(sent, list) else ids[0]
        hangs_up, self.hangs_up = self.hangs_up, False
        return None if hangs_up else (200, self.by_key[key])


@pytest.fixture
def resend(start, serve):
    def resend(package, guard):
        api = Resend()
        url = serve(api.respond)
        env = {"RESEND_API_KEY": "re_test", "RESEND_BASE_URL": url, "RESEND_DASHBOARD_URL": url}
        return api, start(["node", MODULES / package / "dist" / "index.js"], guard, env=env)

    return resend


def try_twice(agent, tool, **arguments):
    result = agent.call(tool, **arguments)
    return agent.call(tool, **arguments) if result.get("isError") else result


@pytest.mark.parametrize(("package", "key"), [(KEYED, {}), (KEYLESS, {"idempotencyKey": "dropped-in-silence"})])
def test_without_the_guard_a_mail_is_sent_twice(package, key, resend):
    api, agent = resend(package, "none")
    try_twice(agent, "send-email", **MAIL, **key)
    assert (len(api.mails), api.keys) == (2, [None, None])


@pytest.mark.parametrize("guard", ["recognised", "use = ['resend']"])
def test_a_mail_is_resent_under_its_key(guard, resend):
    api, agent = resend(KEYED, guard)
    assert "mail-0" in text_of(agent.call("send-email", **MAIL))
    assert (len(api.mails), len(api.keys), len(set(api.keys)), agent.packs()) == (1, 2, 1, {"resend"})

    api.hangs_up = True
    assert not agent.call("send-batch-emails", emails=[{**MAIL, "subject": word} for word in "AB"]).get("isError")
    assert len(api.mails) == 3

    assert agent.call("send-email", **{**MAIL, "subject": ""})["isError"]
    assert agent.states() == ["applied", "applied", "not-applied"]

    repeat = agent.call("send-email", **MAIL)
    assert (len(api.mails), has_notice(repeat)) == ((4, False) if guard == "recognised" else (3, True))
    agent.assert_has_the_tools_of("resend")


@pytest.mark.parametrize("guard", ["recognised", "use = ['resend']"])
def test_a_server_that_drops_the_key_gets_no_resend(guard, resend):
    api, agent = resend(KEYLESS, guard)
    result = try_twice(agent, "send-email", **MAIL, idempotencyKey="dropped-in-silence")
    assert (len(api.mails), result["isError"], agent.states(), agent.packs()) == (1, True, ["unknown"], {"resend"})


def test_a_marker_finds_the_mail_without_a_key(resend):
    api, agent = resend(KEYLESS, "use = [{ pack = 'resend', markers = true }]")
    assert "mail-0" in text_of(agent.call("send-email", **MAIL))
    assert (len(api.mails), agent.states()) == (1, ["applied"])


def test_notion_errors_that_look_like_successes(start, serve):
    page, comments = "59833787-2cf9-4fdf-8782-e53db20768a5", []

    def respond(request, body):
        if request.command == "GET":
            return 200, {"object": "list", "results": comments, "has_more": False}
        text = json.loads(body)["rich_text"][0]["text"]["content"]
        if not text:
            return 400, {"object": "error", "status": 400, "code": "validation_error", "message": "no text"}
        minute = datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:00.000Z")
        comments.append({"id": "comment-1", "created_time": minute, "rich_text": [{"plain_text": text}]})
        return 502, b"<html>Bad Gateway</html>"

    agent = start(["notion-mcp-server"], "recognised", env={"BASE_URL": serve(respond), "NOTION_TOKEN": "test"})
    for text in "", "Shipped":
        result = agent.call("API-create-a-comment", parent={"page_id": page}, rich_text=[{"text": {"content": text}}])
    assert "comment-1" in text_of(result)
    assert (len(comments), agent.states(), agent.packs()) == (1, ["applied", "not-applied"], {"notion"})
    agent.assert_has_the_tools_of("notion")


def test_playwright_has_the_tools_of_its_pack(start):
    agent = start(["playwright-mcp", "--caps", "network,storage,vision,testing"], "none")
    agent.assert_has_the_tools_of("playwright")


def test_an_sqs_error_that_looks_like_a_success(start, serve):
    taken, attempts = {}, []

    def respond(request, body):
        if request.headers["X-Amz-Target"].endswith("ListQueueTags"):
            return 200, {"Tags": {"mcp_server_version": "2.1.1"}}
        message = json.loads(body)
        if "MessageGroupId" not in message:
            return 400, {"__type": "com.amazonaws.sqs#MissingParameter", "message": "no MessageGroupId"}
        attempts.append(message)
        taken.setdefault(message.get("MessageDeduplicationId", len(attempts)), message)
        return (200, {"MessageId": "message-1"}) if len(attempts) > 1 else None

    url = serve(respond)
    env = {"AWS_ENDPOINT_URL": url, "AWS_EC2_METADATA_DISABLED": "true", "AWS_MAX_ATTEMPTS": "1"}
    env |= {"AWS_CONFIG_FILE": "config", "AWS_SHARED_CREDENTIALS_FILE": "config", "AWS_PROFILE": "default"}
    config = "[default]\naws_access_key_id = test\naws_secret_access_key = test\n"
    command = ["awslabs.amazon-sns-sqs-mcp-server", "--allow-resource-creation"]
    agent = start(command, "recognised", env=env, files={"config": config})
    message = {"QueueUrl": f"{url}/123456789012/orders.fifo", "MessageBody": "Lamp"}
    agent.call("send_message", **message)
    assert "message-1" in text_of(agent.call("send_message", **message, MessageGroupId="shop"))
    assert (len(attempts), len(taken), agent.states(), agent.packs()) == (2, 1, ["applied", "not-applied"], {"aws-sqs"})
    agent.assert_has_the_tools_of("aws-sqs")


def test_a_jira_error_that_comes_after_the_commit(start, serve):
    issues, comments = [], []

    def respond(request, body):
        path = request.path.split("?")[0].removeprefix("/rest/api/2/")
        now = datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%S.000+0000")
        match request.command, path:
            case "POST", "issue":
                fields = json.loads(body)["fields"]
                if fields["issuetype"]["name"] != "Bug":
                    return 400, {"errorMessages": [], "errors": {"issuetype": "Specify a valid issue type"}}
                issues.append({"id": "1", "key": "SHOP-1", "fields": {"summary": fields["summary"]}})
                return 201, {"id": "1", "key": "SHOP-1"}
            case "POST", "issue/SHOP-2/comment":
                comments.append({"id": "comment-1", "body": json.loads(body)["body"], "created": now})
                return 502, b"Bad Gateway"
            case _, "search":
                return 200, {"total": len(issues), "startAt": 0, "maxResults": 50, "issues": issues}
            case _, "issue/SHOP-2":
                return 200, {"id": "2", "key": "SHOP-2", "fields": {"comment": {"comments": comments}}}
            case _, "issue/SHOP-2/comment":
                return 200, {"comments": comments}
            case _, "field":
                return 200, []
        return 404, {"errorMessages": ["Issue does not exist or you do not have permission to see it."]}

    env = {"JIRA_URL": serve(respond), "JIRA_PERSONAL_TOKEN": "test"}
    agent = start(["mcp-atlassian"], "recognised", env=env)
    agent.call("jira_create_issue", project_key="SHOP", summary="Lamp", issue_type="Wish")
    assert (agent.states(), agent.packs()) == (["not-applied"], {"jira"})

    agent = start(["mcp-atlassian"], "use = ['jira']", env=env)
    result = agent.call("jira_create_issue", project_key="SHOP", summary="Lamp", issue_type="Bug")
    assert json.loads(result["structuredContent"]["result"])["issue"]["key"] == "SHOP-1"
    result = agent.call("jira_add_comment", issue_key="SHOP-2", body="Seen")
    assert json.loads(result["structuredContent"]["result"])["id"] == "comment-1"
    assert (len(issues), len(comments), agent.states()) == (1, 1, ["applied", "applied"])
    agent.assert_has_the_tools_of("jira")
