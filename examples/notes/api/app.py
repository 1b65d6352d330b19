"""Keeps notes in PostgreSQL, and asks the words service how long each one is."""

import html
import json
import os
import re
import signal
import sys
import traceback
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.request import urlopen

from pg8000.native import Connection

WORDS_URL = os.environ["WORDS_URL"]


def query(sql: str, **values: object) -> list[list[Any]]:
    with Connection(
        host=os.environ["PGHOST"],
        user=os.environ["PGUSER"],
        password=os.environ["PGPASSWORD"],
        database=os.environ["PGDATABASE"],
        timeout=5,
    ) as database:
        return list(database.run(sql, **values))


def count_words(text: str) -> int:
    with urlopen(f"{WORDS_URL}/count", data=text.encode(), timeout=5) as answer:
        return int(json.load(answer)["words"])


def page() -> str:
    notes = query("SELECT text, words FROM notes ORDER BY id")
    items = "".join(f"<li>{html.escape(text)} ({words} words)</li>" for text, words in notes)
    return f"<h1>Notes</h1><ul>{items}</ul>"


def add_note(body: bytes) -> str:
    text = json.loads(body)["text"]
    words = count_words(text)
    sql = "INSERT INTO notes (text, words) VALUES (:text, :words) RETURNING id"
    [[note_id]] = query(sql, text=text, words=words)
    return json.dumps({"id": note_id, "text": text, "words": words})


def read_note(note_id: int) -> str | None:
    rows = query("SELECT text, words FROM notes WHERE id = :id", id=note_id)
    return json.dumps({"id": note_id, "text": rows[0][0], "words": rows[0][1]}) if rows else None


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        if self.path == "/healthz":
            self.answer(200, "text/plain", lambda: "ok")
        elif self.path == "/":
            self.answer(200, "text/html", page)
        elif found := re.fullmatch(r"/notes/([0-9]{1,9})", self.path):
            self.answer(200, "application/json", lambda: read_note(int(found[1])))
        else:
            self.send_error(404)

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.path == "/notes":
            self.answer(201, "application/json", lambda: add_note(body))
        else:
            self.send_error(404)

    def answer(self, status: int, content_type: str, make_body: Callable[[], str | None]) -> None:
        try:
            body = make_body()
        except Exception:  # noqa: BLE001 - any failure is a 500
            traceback.print_exc()
            status, content_type, body = 500, "text/plain", "something went wrong"
        if body is None:
            self.send_error(404)
            return
        self.send_response(status)
        self.send_header("Content-Type", f"{content_type}; charset=utf-8")
        self.end_headers()
        self.wfile.write(body.encode())


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    ThreadingHTTPServer(("", 8000), Handler).serve_forever()
