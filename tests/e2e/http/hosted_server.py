"""A shop behind the official Python SDK's authorisation server. It runs in the test's process, to be changed there."""

import base64
import json
import secrets
import socket
import threading
import time
from urllib.parse import parse_qsl

import uvicorn
from mcp import types
from mcp.server.auth import provider
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions
from mcp.server.mcpserver import MCPServer
from mcp.shared.auth import OAuthToken
from starlette.requests import Request
from starlette.responses import Response

RESOURCE_DOCUMENT = "/.well-known/oauth-protected-resource/mcp"
ISSUER_DOCUMENT = "/.well-known/oauth-authorization-server"


class Accounts:
    """The storage that the SDK leaves to its user. A refresh token works once, and `person` consents to anything."""

    def __init__(self):
        self.clients, self.codes, self.access, self.refresh = {}, {}, {}, {}
        self.issued, self.person, self.life_s = [], "ann", 3600

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client_info):
        self.clients[client_info.client_id] = client_info

    async def authorize(self, client, params):
        code = secrets.token_urlsafe()
        given = {**params.model_dump(exclude={"state"}), "scopes": params.scopes or [], "subject": self.person}
        self.codes[code] = provider.AuthorizationCode(
            code=code, client_id=client.client_id, expires_at=time.time() + 3600, **given
        )
        return provider.construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state)

    async def load_authorization_code(self, client, authorization_code):
        return self.codes.pop(authorization_code, None)

    async def load_refresh_token(self, client, refresh_token):
        return self.refresh.pop(refresh_token, None)

    async def load_access_token(self, token):
        return self.access.get(token)

    async def exchange_authorization_code(self, client, authorization_code):
        return self.issue(authorization_code)

    async def exchange_refresh_token(self, client, refresh_token, scopes):
        return self.issue(refresh_token)

    def issue(self, grant):
        claims = base64.urlsafe_b64encode(json.dumps({"sub": grant.subject}).encode()).decode().rstrip("=")
        access, refresh = f"e30.{claims}.{secrets.token_urlsafe()}", secrets.token_urlsafe()
        kept = grant.model_dump(include={"client_id", "scopes", "resource", "subject"})
        self.access[access] = provider.AccessToken(token=access, **kept)
        self.refresh[refresh] = provider.RefreshToken(token=refresh, **kept)
        self.issued += [access, refresh]
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=self.life_s)


class Hosted:
    def __init__(self):
        listener = socket.create_server(("127.0.0.1", 0))
        self.origin = f"http://127.0.0.1:{listener.getsockname()[1]}"
        self.url, self.accounts, self.orders = f"{self.origin}/mcp", Accounts(), []
        # Each request's path, headers and body; and by path, what is answered in place of the SDK.
        self.requests, self.pages = [], {}
        settings = AuthSettings(
            issuer_url=self.origin,
            resource_server_url=self.url,
            validate_token_resource=True,
            required_scopes=["shop"],
            client_registration_options=ClientRegistrationOptions(enabled=True),
        )
        shop = MCPServer("shop", log_level="CRITICAL", auth=settings, auth_server_provider=self.accounts)
        shop.tool()(self.order)
        shop.tool()(self.refund)
        shop.tool(annotations=types.ToolAnnotations(read_only_hint=True))(self.list_orders)
        self.app = shop.streamable_http_app()
        config = uvicorn.Config(self.answer, interface="asgi3", log_level="critical", timeout_graceful_shutdown=0)
        self.server = uvicorn.Server(config)
        self.thread = threading.Thread(target=self.server.run, args=([listener],), daemon=True)
        self.thread.start()

    def order(self, item: str) -> str:
        self.orders.append(item)
        if item.startswith("lost"):
            raise TimeoutError("timed out")
        return "ordered"

    def refund(self, item: str) -> str:
        self.orders.append(f"refund {item}")
        return "refunded"

    def list_orders(self) -> list[str]:
        return self.orders

    async def answer(self, scope, receive, send):
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        request = Request(scope, receive)
        body = await request.body()
        self.requests.append((scope["path"], request.headers, body.decode()))
        unread = [{"type": "http.request", "body": body}]

        async def receive_again():
            return unread.pop() if unread else await receive()

        token = self.accounts.access.get(request.headers.get("authorization", "").removeprefix("Bearer "))
        page = self.pages.get(scope["path"])
        if token and b'"refund"' in body and "refunds" not in token.scopes:
            page = Response(None, 403, {"www-authenticate": 'Bearer error="insufficient_scope", scope="refunds"'})
        return await (page or self.app)(scope, receive_again, send)

    def forms(self, grant_type):
        forms = [dict(parse_qsl(body)) for path, _, body in self.requests if path == "/token"]
        return [form for form in forms if form["grant_type"] == grant_type]

    def sends(self, item):
        """How many requests have asked for this, whether or not they were let in."""
        return sum(f'"{item}"' in body for path, _, body in self.requests if path == "/mcp")

    def stop(self):
        self.server.should_exit = self.server.force_exit = True
