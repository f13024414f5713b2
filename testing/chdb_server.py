"""Puts ClickHouse's HTTP interface, as far as Carom uses it, in front of chdb, which is current ClickHouse as a library.

Each statement runs unchanged. They run one at a time, which stands in for the lock of a `query_id`.
As a server does for a user without further grants, it refuses the system tables, all but `system.databases`.
chdb enforces every other grant itself, if a config.xml gives some.
"""

import re
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

from chdb.session import Session

SESSION = Session("data?config-file=config.xml" if Path("config.xml").exists() else "data")
STATE: list[str] = []
TURN = threading.Lock()
NO_SETTINGS = {"query", "query_id", "database", "wait_end_of_query", "sent_structure", "sent_format"}


def answer(parameters: dict[str, str], body: bytes) -> bytes:
    sql = parameters.get("query") or body.decode()
    if table := re.search(r"\bsystem\.(?!databases\b)\w+", sql):
        raise RuntimeError(f"Code: 497. Not enough privileges to read {table[0]}. (ACCESS_DENIED)")
    state = [f"SET {name} = {value}" for name, value in parameters.items() if name not in NO_SETTINGS]
    state.append(f"USE {parameters.get('database', 'default')}")
    for statement in state:
        if statement not in STATE:
            SESSION.query(statement)
    STATE[:] = state
    if columns := parameters.get("sent_structure"):
        sent = Path("sent").resolve()
        sent.write_bytes(body.split(b"\r\n\r\n", 1)[1].rsplit(b"\r\n--", 1)[0])
        SESSION.query("DROP TEMPORARY TABLE IF EXISTS sent")
        SESSION.query(f"CREATE TEMPORARY TABLE sent ({columns})")
        SESSION.query(f"INSERT INTO sent SELECT * FROM file('{sent}', {parameters['sent_format']}, '{columns}')")
    return SESSION.query(sql, "RowBinary").bytes()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.reply(200, b"Ok.\n")

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["content-length"]))
        try:
            with TURN:
                self.reply(200, answer(dict(parse_qsl(urlsplit(self.path).query)), body))
        except RuntimeError as error:
            self.reply(500, str(error).encode())

    def reply(self, status: int, body: bytes) -> None:
        self.send_response_only(status)
        self.send_header("content-length", str(len(body)))
        self.send_header("connection", "close")
        self.end_headers()
        self.wfile.write(body)


ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
