"""Answers from a folder of documents: HELP_FOLDER=... antiphon serve examples/support_desk.py"""

import os
import re
import sqlite3
from contextlib import closing
from pathlib import Path

from antiphon import Agent

FOLDER = Path(os.environ.get("HELP_FOLDER", Path(__file__).parent / "help"))
COMMON = set("the can how what does you and for with have are not".split())

agent = Agent(
    instructions="You are the support desk for Lumen smart lamps. Answer only from the help articles.",
    greeting="Lumen support, how can I help?",
)


@agent.tool(status="Searching the help articles", catch_all=True)
def search_help(question: str) -> str:
    """Answer a question about the lamp, an order or an account from the help articles."""
    texts = [path.read_text("utf-8-sig") for path in sorted(FOLDER.rglob("*")) if path.suffix in (".md", ".txt")]
    # Quoted, so that the caller's words are never read as search operators.
    query = " OR ".join(f'"{word}"' for word in re.findall(r"\w{3,}", question.lower()) if word not in COMMON) or '""'
    with closing(sqlite3.connect(":memory:")) as index:
        index.execute("CREATE VIRTUAL TABLE help USING fts5(text, tokenize = porter)")
        index.executemany("INSERT INTO help VALUES (?)", [[part] for text in texts for part in text.split("\n\n")])
        best = index.execute("SELECT text FROM help WHERE help MATCH ? ORDER BY rank LIMIT 1", [query]).fetchone()
    return best[0] if best else "No article covers that."
