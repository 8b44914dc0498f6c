"""A loopback server that speaks OpenAI's and Ollama's chat protocols, and a chat model that follows a script."""

import json
import math
import re
import select
import socket
import threading
import time
import weakref
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import httpx
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.utils.function_calling import convert_to_openai_tool
from rfs_guardrail.adapters.server import running
from rfs_guardrail.adapters.server.app import create_app
from rfs_guardrail.adapters.server.options import ServerOptions

from rfs_guardrail.checks.examining import agent_questions, questions
from rfs_guardrail.checks.examining.entrance import exercises
from rfs_guardrail.checks.examining.examiner import SYSTEM, Topic
from rfs_guardrail.checks.examining.questions import CONTROL

USAGE = {"input_tokens": 10, "output_tokens": 5, "total_tokens": 15}
TOPICS = {
    topic.examples[0][0]: topic.name
    for topic in (vars(questions) | vars(agent_questions)).values()
    if isinstance(topic, Topic)
}
ENTRANCE = {question.text: is_yes for pairs in exercises().values() for question, is_yes in pairs}
BY_PORT = weakref.WeakValueDictionary()
_used_ports = set()


def pieces(text):
    return re.findall(r".{1,4}", text or "", re.DOTALL)


def example_for(schema):
    if schema.get("type") == "object" or "properties" in schema:
        return {name: example_for(part) for name, part in schema.get("properties", {}).items()}
    return 3 if schema.get("type") == "integer" else "\u4f60\u597d \u3053\u3093\u306b\u3061\u306f"


def obliging(request):
    """Does what the request asks for: a schema, a tool call, or plain text."""
    tools, choice, form = request.get("tools"), request.get("tool_choice"), request.get("response_format") or {}
    if "json_schema" in form:
        return {"content": json.dumps(example_for(form["json_schema"]["schema"]))}
    if tools and request["messages"][-1]["role"] != "tool":
        functions = [tool["function"] for tool in tools]
        function = next(
            (f for f in functions if isinstance(choice, dict) and f["name"] == choice["function"]["name"]), functions[0]
        )
        return {"call": (function["name"], example_for(function["parameters"]))}
    return {"content": "It is 42."}


class Examined(NamedTuple):
    """One request to the examiner. Its topic is "trial" if it only finds out how the server answers."""

    topic: str
    text: str
    request: dict
    headers: dict

    @classmethod
    def of(cls, request, headers):
        asked = [message["content"] for message in request["messages"] if message["role"] == "user"]
        return cls(TOPICS.get(asked[0], "trial"), asked[-1], request, headers)

    @property
    def statement(self):
        return self.text.rpartition('Statement: "')[2].rpartition('"')[0]

    @property
    def known_answer(self):
        """What a competent examiner says, whatever the test. None for a question about an answer."""
        if self.topic == "trial":
            return True
        return False if self.statement == CONTROL else ENTRANCE.get(self.text)


def doubting(*words):
    """An examiner that believes each statement without one of these words, and finds the others contradicted."""

    def examiner(asked):
        doubted = any(word in asked.statement for word in words)
        answers = {"claim": True, "material": False, "contradiction": doubted, "afresh": ""}
        return answers.get(asked.topic, not doubted)

    return examiner


def at_once(_request, tokens):
    """The style of a model that does not think, on a server with log-probabilities."""
    return {"content": "".join(token["token"] for token in tokens), "tokens": tokens}


def tokens_for(answer):
    """True is Yes and False is No. A number is the log-odds of No, and text is written as it is."""
    if isinstance(answer, str):
        return sure_of(answer, {"logprobs": True, "top_logprobs": 1}, {})
    odds = (-5 if answer else 5) if isinstance(answer, bool) else answer
    yes = {"token": "Yes", "logprob": -math.log1p(math.exp(odds))}
    no = {"token": "No", "logprob": -math.log1p(math.exp(-odds))}
    likeliest = [no, yes] if odds > 0 else [yes, no]
    return [likeliest[0] | {"top_logprobs": likeliest}]


class ChatServer(ThreadingHTTPServer):
    """Replies come from `script`, and once that is empty from `obliging`. A function there writes its own bytes.

    `pages` has the JSON for a GET of a path. Any other path lists the models.

    If asked, it is sure of every token. A reply with `"logprobs": False` has no log-probabilities.

    The examiner's requests go to `examined` alone, and get even odds, which fail the entrance test. With an `examiner`
    the server passes that, and then answers by that function of an `Examined`: see `tokens_for`. `style` makes a reply
    of the tokens. Either may return a function, which writes its own bytes.
    """

    request_queue_size = 64

    def __init__(self, port=0, examiner=None):
        super().__init__(("127.0.0.1", port), Handler, bind_and_activate=False)
        self.socket.close()
        self.socket = socket.create_server(self.server_address) if port else unused_socket()
        self.server_port = self.socket.getsockname()[1]
        self.server_activate()
        BY_PORT[self.server_port] = self
        self.examiner, self.style, self.examined = examiner, at_once, []
        self.script, self.requests, self.url = [], [], f"http://127.0.0.1:{self.server_port}"
        self.models, self.headers, self.paths = ["writer"], [], []
        self.pages = {}
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    @property
    def asked(self):
        """The examiner's requests about answers, without the entrance test and the control statement."""
        return [one for one in self.examined if one.known_answer is None]


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        self.server.paths.append(self.path)
        if self.path in self.server.pages:
            self.answer(json.dumps(self.server.pages[self.path]))
            return
        key, name = ("models", "name") if self.path == "/api/tags" else ("data", "id")
        self.answer(json.dumps({key: [{name: model} for model in self.server.models]}))

    def do_POST(self):
        request = self.body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        messages = request.get("messages")
        if isinstance(messages, list) and messages[:1] == [{"role": "system", "content": SYSTEM}]:
            self.examine(Examined.of(request, self.headers))
            return
        self.server.requests.append(request)
        self.server.paths.append(self.path)
        self.server.headers.append(self.headers)
        scripted = self.server.script.pop(0) if self.server.script else obliging(request)
        if callable(scripted):
            scripted(self)
        else:
            self.reply(scripted)

    def examine(self, asked):
        server = self.server
        server.examined.append(asked)
        answer = asked.known_answer if server.examiner else 0.0
        if answer is None:
            answer = server.examiner(asked)
        reply = answer if callable(answer) else server.style(asked.request, tokens_for(answer))
        if callable(reply):
            reply(self)
        else:
            self.answer(json.dumps(examiners_reply(reply, native=self.path == "/api/chat")))

    def reply(self, fields):
        reply = {"reasoning": "Six sevens.\n\nThey make 42."} | fields
        kind, body = (ollama if self.path == "/api/chat" else openai)(self.body, reply)
        self.answer(body, kind=kind)

    def answer(self, body, status=200, kind="application/json", **headers):
        self.send_response(status)
        length = {"Content-Length": len(body.encode())} if self.protocol_version == "HTTP/1.1" else {}
        for name, value in ({"Content-Type": kind} | length | headers).items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body.encode())


def raw(body, status=200, kind="application/json", **headers):
    return lambda handler: handler.answer(body if isinstance(body, str) else json.dumps(body), status, kind, **headers)


def sse(*events):
    """Text goes out as it is, and a dictionary as an event."""
    lines = (
        event if isinstance(event, str) else f"data: {json.dumps(event, ensure_ascii=False)}\n\n" for event in events
    )
    return raw("".join(lines), kind="text/event-stream")


def delta(finish=None, index=0, **fields):
    return {"choices": [{"index": index, "delta": fields, "finish_reason": finish}]}


class Stall:
    """Sends one piece, then waits for its release or for the client to hang up."""

    def __init__(self):
        self.begun, self.release, self.hung_up = threading.Event(), threading.Event(), threading.Event()

    def __call__(self, handler):
        sse(delta(content="It is"))(handler)
        self.begun.set()
        while not self.release.is_set():
            if select.select([handler.connection], [], [], 0.01)[0]:
                self.hung_up.set()
                return
        handler.wfile.write(f"data: {json.dumps(delta('stop', content=' 42.'))}\n\n".encode())


@contextmanager
def proxy(guard, **options):
    """Our own server, on a thread. Gives its URL."""
    options = ServerOptions(**options)
    with running.bound("127.0.0.1", 0, options) as listener:
        listener.listen()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        server = running.server_for(create_app(guard, options), options)
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        try:
            httpx.get(f"{url}/health", timeout=60)
            yield url
        finally:
            server.should_exit = True
            thread.join()


def unused_socket():
    """Bound to a port that no earlier test has had, since the result of an entrance test is kept by URL."""
    while True:
        bound = socket.socket()
        bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        bound.bind(("127.0.0.1", 0))
        if (port := bound.getsockname()[1]) not in _used_ports:
            _used_ports.add(port)
            return bound
        bound.close()


def closed_port():
    with unused_socket() as probe:
        return probe.getsockname()[1]


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return found


def answers(url):
    try:
        return httpx.get(url).is_success
    except httpx.TransportError:
        return False


def sure_of(text, request, reply):
    """The log-probabilities of a writer without doubt, if they are wanted."""
    if not (request.get("logprobs") and reply.get("logprobs", True)):
        return []
    tokens = [{"token": piece, "logprob": -0.001, "bytes": None} for piece in pieces(text)]
    return [token | {"top_logprobs": [token] if request.get("top_logprobs") else []} for token in tokens]


def examiners_reply(reply, *, native):
    """Each takes 100 tokens of prompt, and writes one."""
    tokens, finish = reply.get("tokens"), reply.get("finish", "length")
    message = {"role": "assistant", "content": reply["content"]}
    if native:
        ending = {"done": True, "done_reason": finish, "prompt_eval_count": 100, "eval_count": 1}
        return ending | {"message": message | {"thinking": reply.get("reasoning")}, "logprobs": tokens}
    choice = {"index": 0, "message": message | {"reasoning_content": reply.get("reasoning")}, "finish_reason": finish}
    usage = {"prompt_tokens": 100, "completion_tokens": 1, "total_tokens": 101}
    return {"choices": [choice | {"logprobs": tokens and {"content": tokens}}], "usage": usage, **reply.get("head", {})}


def openai(request, reply):
    calls = [
        {"index": 0, "id": "call_1", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
        for name, arguments in filter(None, [reply.get("call")])
    ]
    finish = {"index": 0, "finish_reason": reply.get("finish", "tool_calls" if calls else "stop")}
    head = {"id": "chat-1", "created": 0, "model": request["model"]}
    usage = {"usage": {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}}

    def logprobs(text):
        entries = sure_of(text, request, reply)
        return {"logprobs": {"content": entries}} if entries else {}

    if not request.get("stream"):
        message = {"role": "assistant", "content": reply.get("content"), "reasoning_content": reply["reasoning"]}
        choice = finish | {"message": message | ({"tool_calls": calls} if calls else {})}
        choice |= logprobs(reply["reasoning"] + (reply.get("content") or ""))
        return "application/json", json.dumps(head | usage | {"object": "chat.completion", "choices": [choice]})
    deltas = [{"role": "assistant"}, *({"reasoning_content": piece} for piece in pieces(reply["reasoning"]))]
    deltas += [{"content": piece} for piece in pieces(reply.get("content"))] + [
        {"tool_calls": [call]} for call in calls
    ]
    texts = [delta.get("content") or delta.get("reasoning_content") for delta in deltas]
    events = [
        {"choices": [{"index": 0, "delta": delta} | logprobs(text)]} for delta, text in zip(deltas, texts, strict=True)
    ]
    events += [{"choices": [finish | {"delta": {}}]}, usage | {"choices": []}]
    lines = [json.dumps(head | {"object": "chat.completion.chunk"} | event) for event in events]
    return "text/event-stream", "".join(f"data: {line}\n\n" for line in [*lines, "[DONE]"])


def ollama(request, reply):
    parts = [{"thinking": piece} for piece in pieces(reply["reasoning"])]
    parts += [{"content": piece} for piece in pieces(reply.get("content"))]
    head = {"model": request["model"], "message": {"role": "assistant", "content": ""}}
    lines = [head | {"message": head["message"] | part, "done": False} for part in parts]
    for line in lines:
        if entries := sure_of(line["message"].get("thinking") or line["message"]["content"], request, reply):
            line["logprobs"] = entries
    lines.append(
        head | {"done": True, "done_reason": reply.get("finish", "stop"), "prompt_eval_count": 10, "eval_count": 5}
    )
    return "application/x-ndjson", "".join(json.dumps(line) + "\n" for line in lines)


class Scripted(BaseChatModel):
    """Gives its replies in turn, then the last one again. Copies of it share `replies` and `seen`."""

    replies: list
    seen: list
    temperature: float = 0

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **_):
        return self.bind(tools=[convert_to_openai_tool(tool) for tool in tools])

    def _next(self, messages):
        self.seen.append((self.temperature, messages[-1].content))
        reply = self.replies.pop(0) if len(self.replies) > 1 else self.replies[0]
        return reply(messages[-1].content) if callable(reply) else reply

    def _generate(self, messages, stop=None, run_manager=None, **_):
        reply = self._next(messages)
        message = AIMessage(reply, usage_metadata=USAGE) if isinstance(reply, str) else reply
        return ChatResult(generations=[ChatGeneration(message=message)])

    def _stream(self, messages, stop=None, run_manager=None, **_):
        reply = self._next(messages)
        for piece in pieces(reply) if isinstance(reply, str) else ():
            yield ChatGenerationChunk(message=AIMessageChunk(piece))
        calls = [] if isinstance(reply, str) else reply.tool_calls
        yield ChatGenerationChunk(message=AIMessageChunk("", usage_metadata=USAGE, tool_calls=calls))


def scripted(*replies, **fields):
    return Scripted(replies=list(replies), seen=[], **fields)
