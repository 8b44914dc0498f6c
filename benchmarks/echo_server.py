"""A chat server that thinks a little and then repeats the question: `python benchmarks/echo_server.py PORT`."""

import json
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Echo(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def log_message(self, *_: object) -> None:
        pass

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        message = {
            "reasoning_content": "so we check it\n\nand check it again",
            "content": request["messages"][-1]["content"],
        }
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream" if request["stream"] else "application/json")
        self.end_headers()
        for part in [*({key: text} for key, text in message.items()), {}]:
            if request["stream"]:
                choice = {"index": 0, "delta": part, "finish_reason": None if part else "stop"}
                self.wfile.write(f"data: {json.dumps({'choices': [choice]})}\n\n".encode())
            time.sleep(0.01)
        if not request["stream"]:
            self.wfile.write(json.dumps({"choices": [{"message": message, "finish_reason": "stop"}]}).encode())


if __name__ == "__main__":
    ThreadingHTTPServer.request_queue_size = 128
    server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Echo)
    print(f"http://127.0.0.1:{server.server_port}", file=sys.stderr, flush=True)
    server.serve_forever()
