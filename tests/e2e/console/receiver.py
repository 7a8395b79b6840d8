"""Where notifications go."""

import base64

from desk import wait_for
from standardwebhooks import Webhook
from world import Quiet, serving

SECRET = "whsec_" + base64.b64encode(bytes(range(32))).decode()


class Receiver:
    def __init__(self):
        self.tries, self.taken, self.status = [], [], 200
        receiver = self

        class Handler(Quiet):
            def do_POST(self):
                status, posted = receiver.status, (self.body().decode(), dict(self.headers))
                receiver.tries.append(posted)
                receiver.taken += [posted] * (status == 200)
                self.reply(status)

        self.server = serving(Handler)
        self.url = f"http://127.0.0.1:{self.server.server_port}/hook/hunter2"

    def bodies(self):
        """Each as the official library reads it, which checks the signature."""
        return [Webhook(SECRET).verify(*posted) for posted in self.taken]

    def messages(self):
        return [body["data"] for body in self.bodies()]

    def told(self, count):
        """Waits until that many writes have been told of."""
        wait_for(lambda: sum(sum(it["counts"].values()) for it in self.messages()) >= count)
        return [write for message in self.messages() for write in message["writes"]]

    def console(self, desk, *flags, after="1s"):
        flags = ["--notify", self.url, "--notify-after", after, "--notify-every", "1s", *flags]
        return desk.console(*flags, ONCEGUARD_NOTIFY_SECRET=SECRET)
