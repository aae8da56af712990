"""A model server on loopback that makes the tool calls of a script, in each real client's own protocol.

A script is a generator. It yields a `Call`, and is sent the text that the client gave back for it.
"""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

LAST_WORDS = "The script has ended."


class Call(NamedTuple):
    #: One of the client's own tools, or one of ours, before whose name each client puts a prefix.
    tool: str
    arguments: dict


def text_of(value):
    """All the strings in a JSON value, one after another."""
    if isinstance(value, dict):
        return text_of([each for key, each in value.items() if key != "type"])
    if isinstance(value, list):
        return "\n".join(filter(None, map(text_of, value)))
    return value if isinstance(value, str) else ""


def only(names, ending):
    is_ours = ending.startswith("files_")
    found = [name for name in names if name == ending or (is_ours and name.endswith(f"_{ending}"))]
    assert len(found) == 1, f"the client offers no single tool {ending}: {list(names)}"
    return found[0]


class Messages:
    """Anthropic's, for Claude Code and opencode."""

    def result(self, request, call_id):
        contents = (message["content"] for message in request["messages"])
        blocks = (block for content in contents if isinstance(content, list) for block in content)
        return next((text_of(each["content"]) for each in blocks if each.get("tool_use_id") == call_id), None)

    def events(self, request, call, call_id):
        if call:
            name = only([tool["name"] for tool in request["tools"]], call.tool)
            block = {"type": "tool_use", "id": call_id, "name": name, "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(call.arguments)}
        else:
            block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": LAST_WORDS}
        usage = {"input_tokens": 1, "output_tokens": 1}
        message = {"id": f"msg_{call_id}", "type": "message", "role": "assistant", "content": []}
        return [
            {"type": "message_start", "message": message | {"model": request["model"], "usage": usage}},
            {"type": "content_block_start", "index": 0, "content_block": block},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {
                "type": "message_delta",
                "delta": {"stop_reason": "tool_use" if call else "end_turn"},
                "usage": usage,
            },
            {"type": "message_stop"},
        ]


class Responses:
    """OpenAI's, for Codex."""

    def result(self, request, call_id):
        outputs = (item for item in request["input"] if "output" in item and item.get("call_id") == call_id)
        return next((text_of(item["output"]) for item in outputs), None)

    def events(self, request, call, call_id):
        if call:
            spaces = {
                tool.get("name", ""): group["name"] if "tools" in group else None
                for group in request["tools"]
                for tool in group.get("tools", [group])
            }
            name = only(spaces, call.tool)
            item = {"type": "function_call", "call_id": call_id, "name": name, "namespace": spaces[name]}
            item["arguments"] = json.dumps(call.arguments)
        else:
            item = {
                "type": "message",
                "role": "assistant",
                "content": [{"type": "output_text", "text": LAST_WORDS}],
            }
        return [
            {"type": "response.created", "response": {"id": f"resp_{call_id}"}},
            {"type": "response.output_item.done", "item": item},
            {"type": "response.completed", "response": {"id": f"resp_{call_id}"}},
        ]


class GenerateContent:
    """Google's, for Gemini CLI."""

    def result(self, request, call_id):
        answers = [
            part["functionResponse"]
            for part in request["contents"][-1]["parts"]
            if "functionResponse" in part
        ]
        return text_of(answers[-1]["response"]) if answers else None

    def events(self, request, call, call_id):
        part = {"text": LAST_WORDS}
        if call:
            names = [each["name"] for tool in request["tools"] for each in tool["functionDeclarations"]]
            part = {"functionCall": {"id": call_id, "name": only(names, call.tool), "args": call.arguments}}
        return [{"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}]


PROTOCOLS = {
    "/v1/messages": Messages(),
    "/responses": Responses(),
    ":streamGenerateContent": GenerateContent(),
}


class Model:
    def __init__(self, script):
        self.url = None
        #: Every request so far, as text.
        self.requests = []
        self.start(script)

    def start(self, script):
        #: The first request that offered tools, as text, and its headers.
        self.prompt = self.headers = None
        self.is_finished = False
        #: What the script raised.
        self.failure = None
        self._script, self._step, self._call = script, 0, None

    def has_finished(self):
        if self.failure:
            raise self.failure
        return self.is_finished

    def answer(self, protocol, request, headers):
        """A request without tools is one of the client's own, as for a title."""
        self.requests.append(text_of(request))
        if request.get("tools") and not (self.is_finished or self.failure):
            try:
                if self.prompt is None:
                    self.prompt, self.headers = text_of(request), headers
                    self._advance(None)
                elif (result := protocol.result(request, f"call{self._step}")) is not None:
                    self._advance(result)
                return protocol.events(request, self._call, f"call{self._step}")
            except StopIteration:
                self.is_finished = True
            except Exception as error:
                self.failure = error
        return protocol.events(request, None, "last")

    def _advance(self, result):
        self._call = self._script.send(result)
        self._step += 1


@contextmanager
def serving(script):
    model = Model(script)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            path = self.path.partition("?")[0]
            protocol = next((each for ending, each in PROTOCOLS.items() if path.endswith(ending)), None)
            if protocol is None:
                self.send_error(404)
                return
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            for event in model.answer(protocol, json.loads(body), self.headers):
                name = f"event: {event['type']}\n" if "type" in event else ""
                self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        model.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield model
        finally:
            server.shutdown()
