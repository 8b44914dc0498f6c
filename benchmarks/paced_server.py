"""A chat server on a thread that sends a given reply word by word, as a model would write it."""

import json
import re
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

WORDS_A_SECOND = 40


class PacedServer(ThreadingHTTPServer):
    """Sends `reasoning` and `content`. It notes when it sent each word, and how many characters went out."""

    request_queue_size = 128

    def __init__(self, words_a_second: float = WORDS_A_SECOND) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.words_a_second = words_a_second
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.reasoning = self.content = ""
        self.word_times: list[float] = []
        self.sent = 0
        threading.Thread(target=self.serve_forever, daemon=True).start()


class _Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True
    server: PacedServer

    def log_message(self, *_: object) -> None:
        pass

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.end_headers()
        server, start = self.server, time.perf_counter()
        parts = {"reasoning_content": server.reasoning, "content": server.content}
        words = [(key, word) for key, text in parts.items() for word in re.findall(r"\s*\S+", text)]
        server.word_times, server.sent = [], 0
        with suppress(ConnectionError):
            for number, (key, word) in enumerate(words, 1):
                time.sleep(max(start + number / server.words_a_second - time.perf_counter(), 0))
                self._send({key: word}, None)
                server.word_times.append(time.perf_counter())
                server.sent += len(word)
            self._send({}, "stop")

    def _send(self, delta: dict[str, str], finish: str | None) -> None:
        self.wfile.write(f"data: {json.dumps({'choices': [{'delta': delta, 'finish_reason': finish}]})}\n\n".encode())
