"""A stand-in for a model server. As the examiner, it takes time for each token that its prefix cache lacks."""

import json
import re
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from rfs_guardrail.checks.examining.examiner import SYSTEM
from rfs_guardrail.checks.examining.questions import CONTROL

_TOKEN = 4  # characters
_BLOCK = 16  # tokens; the cache holds whole blocks, as vLLM's does
_SECONDS_FOR_A_TOKEN = 1 / 20_000


class CachingServer(ThreadingHTTPServer):
    """Writes `answers[question]` word by word, and agrees to every statement but the control."""

    request_queue_size = 256

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.answers: dict[str, str] = {}
        self.counts = Counter[str]()
        self._cached: set[int] = set()
        self._device = threading.Lock()
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def read(self, prompt: str) -> None:
        """Requests take turns. One that arrives before another has been read cannot use that one's blocks."""
        blocks = [0]
        for start in range(0, len(prompt), _BLOCK * _TOKEN):
            blocks.append(hash((blocks[-1], prompt[start : start + _BLOCK * _TOKEN])))
        tokens = _BLOCK * sum(block not in self._cached for block in blocks[1:])
        with self._device:
            time.sleep(tokens * _SECONDS_FOR_A_TOKEN)
            self._cached.update(blocks)
            self.counts.update(requests=1, tokens=tokens)


class _Handler(BaseHTTPRequestHandler):
    server: CachingServer

    def log_message(self, *_: object) -> None:
        pass

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        texts = [message["content"] for message in request["messages"]]
        if texts[0] == SYSTEM:
            self.server.read("\n".join(texts))
            words = ["No" if CONTROL in texts[-1] else "Yes"]
        else:
            answer = next(answer for question, answer in self.server.answers.items() if question in texts[-1])
            words = re.findall(r"\s*\S+", answer)
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for word in words:
            self._send({"delta": {"content": word}})
        self._send({"delta": {}, "finish_reason": "stop"})

    def _send(self, choice: dict[str, Any]) -> None:
        self.wfile.write(f"data: {json.dumps({'choices': [choice]})}\n\n".encode())
