"""A mock of an OpenAI-compatible server on loopback, and scripted compute that really calls endpoints."""

import asyncio
import json
import threading
from collections import Counter
from contextlib import suppress
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pyarrow.parquet as pq

from hamo.analysis.archive import TrialFile
from hamo.core.endpoints import Endpoint
from hamo.core.records import Decoding, Message
from hamo.rollout.endpoints.conversation import Question
from hamo.rollout.endpoints.keys import read_keys
from hamo.rollout.episode import play_by_chat
from hamo.rollout.world import World
from hamo.runtime.resources import ResourceSettings
from hamo.runtime.switchboard import Switchboard
from tests.scripted import Corridor
from tests.staged import Staged

SECRET = "made-up-4f9a1c77e2b05d63"
PLAIN = Decoding(0.5, 20, 0.9)
ROLES = ("distiller", "optimizer", "judge", "teacher", "controller")


def completion(text, finish="stop", usage=True):
    counts = {"usage": {"prompt_tokens": 11, "completion_tokens": 3}} if usage else {}
    return 200, {"choices": [{"message": {"role": "assistant", "content": text}, "finish_reason": finish}], **counts}


def refusal(status, message):
    return status, {"error": {"message": message}}


class Server(ThreadingHTTPServer):
    """`respond(request)` gives a status and a body, or None to hang up. Use it in a `with` block."""

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.respond, self.requests = lambda request: completion("go on"), []
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.name = f"org/big@{self.url}"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = SimpleNamespace(path=self.path, headers=headers, body=body, last=body["messages"][-1]["content"])
        self.server.requests.append(request)
        if response := self.server.respond(request):
            status, content = response
            with suppress(ConnectionError):
                self.send_response(status)
                self.send_header("content-type", "application/json")
                self.send_header("retry-after-ms", "1")
                self.send_header("location", f"{self.server.url}/elsewhere")
                self.end_headers()
                self.wfile.write(content if isinstance(content, bytes) else json.dumps(content).encode())

    def log_message(self, *_):
        pass


class Connected(Staged):
    """Local models follow the script. It serves one run."""

    def __init__(self, script=lambda prompt, request: "go on", **resources):
        super().__init__(script)
        self.retries, self.served = [], []
        self.switchboard = Switchboard(ResourceSettings(**resources), partial(self.retries.append, 1))
        self.switchboard.keys = read_keys(Endpoint("", "", role) for role in ROLES)
        self.chat = self.switchboard.chat

    async def generate(self, served, request):
        self.served.append(served)
        return await super().generate(served, request)

    async def play(self, rollout, urgent=False):
        if isinstance(rollout.served, Endpoint):
            return await play_by_chat(rollout, World(Corridor()), partial(self.chat, rollout.served))
        return await super().play(rollout, urgent)


def ask(server, *decodings, role="judge", text="Well?", together=False, compute=None):
    """The reply or the error of each question, or of the only one."""
    compute, endpoint = compute or Connected(endpoint_retries=2), Endpoint.of(server.name, role)

    async def everything():
        asked = [compute.chat(endpoint, Question((Message("user", text),), d, 2**59 + 5)) for d in decodings or [PLAIN]]
        batches = [asked] if together else [[each] for each in asked]
        return [answer for batch in batches for answer in await asyncio.gather(*batch, return_exceptions=True)]

    answers = asyncio.run(everything())
    return answers if len(answers) > 1 else answers[0]


def costs(lab):
    """Of the study's only trial, as the report reads them."""
    [file] = (lab.results / "trials").iterdir()
    return sum(map(Counter, TrialFile(file, None).costs().values()), Counter())


def holding(secret, *folders):
    """The files that have the secret in their name, their bytes or their compressed rows."""

    def content(file):
        rows = pq.read_table(file).to_pylist() if file.suffix == ".parquet" else ""
        return f"{file}{rows}".encode() + file.read_bytes()

    files = [file for folder in folders for file in folder.rglob("*") if file.is_file()]
    assert files
    return [file for file in files if secret.encode() in content(file)]
