"""A made-up dataset with some faults, and a real server for any dataset in a thread of the test's process."""

import asyncio
import json
import threading
from contextlib import contextmanager
from http.client import HTTPConnection

import numpy as np
from aiohttp import web

from ttsstream import Storage
from ttsstream.browse.answers import Answers
from ttsstream.browse.folder import choose_folder, open_folder
from ttsstream.browse.server import listen, make_app, new_token
from ttsstream.data.open import open_dataset
from ttsstream.sample_corpus.speech import sentence, speak
from ttsstream_shard import convert

ROWS = 112  # more than a page
CLIPPED, ORIGINAL, COPY, MISHEARD, MARKUP, RIGHT_TO_LEFT, LONG = range(10, 17)
ODD_TEXTS = {
    MISHEARD: "Ha, fo KI su!",
    MARKUP: '<img src=x onerror="document.title=1"><b>ha</b> (1+1)*',
    RIGHT_TO_LEFT: "שלום עולם \u202eha",
    LONG: "ha ke " * 60 + "end",
}


def key_of(row):
    return f"clip{row:03d}"


def made_up_rows(count=ROWS, seed=0):
    generator, recordings = np.random.default_rng(seed), {}
    for row in range(count):
        text = sentence(generator, 30 if row == LONG else 4)
        recordings[row] = 0.3 * speak(text * 4 if row == LONG else text, generator)
        audio = {CLIPPED: (recordings[row] * 30).clip(-1, 1), COPY: recordings.get(ORIGINAL)}.get(row, recordings[row])
        text = ODD_TEXTS.get(row, text)
        yield {
            "id": key_of(row),
            "audio": audio,
            "sample_rate": 22050,
            "text": text,
            "speaker": "Anna" if row % 4 else "<i>bob</i>",
            "split": "val" if row >= 100 else "train",
            "dnsmos": 2 + row % 20 / 10,
            "asr_text": "ha fo ke su" if row == MISHEARD else text,
        }


def make_dataset(url, count=ROWS, seed=0, **options):
    options = {"columns": ["dnsmos:number", "asr_text:text"], "corpus": "talk"} | options
    convert(made_up_rows(count, seed), url, **options)
    return url


class Server:
    def __init__(self, answers, port):
        self.answers, self.token, self.out = answers, new_token(), answers.marks.folder.path
        self._loop, listener = asyncio.new_event_loop(), listen(port)
        self.port = listener.getsockname()[1]
        self.link = f"http://127.0.0.1:{self.port}/#token={self.token}"
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._start(listener), self._loop).result()

    async def _start(self, listener):
        self._runner = web.AppRunner(make_app(self.answers, self.token), shutdown_timeout=0.01)
        await self._runner.setup()
        await web.SockSite(self._runner, listener).start()

    def stop(self):
        if not self._loop.is_closed():
            asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    def request(self, method, path, body=None, headers=None):
        """Return the status, the headers and the body."""
        connection = HTTPConnection("127.0.0.1", self.port, timeout=120)
        try:
            connection.request(method, path, body, headers or {})
            answer = connection.getresponse()
            return answer.status, answer.headers, answer.read()
        finally:
            connection.close()

    def ask(self, name, status=200, **message):
        headers = {"Authorization": f"Bearer {self.token}"}
        given, _, body = self.request("POST", f"/api/{name}", json.dumps(message), headers)
        assert given == status, body
        return json.loads(body)

    def keys(self, **request):
        return [row["values"]["key"] for row in self.ask("page", **{"count": 500} | request)["rows"]]

    def removals(self):
        path = self.out / "remove.txt"
        return [line.removeprefix("key=") for line in path.read_text().splitlines()] if path.exists() else []

    def corrections(self):
        path = self.out / "corrections.jsonl"
        return [json.loads(line) for line in path.read_bytes().splitlines()] if path.exists() else []


@contextmanager
def serving(url, out, version=None, port=0, **storage):
    mix = open_dataset(url, Storage(**{"retry_seconds": 0} | storage), version)
    store = mix.members[0].store
    with open_folder(choose_folder(store, str(out)), store) as folder:
        server = Server(Answers(mix, folder, is_pinned=version is not None), port)
        try:
            yield server
        finally:
            server.stop()
