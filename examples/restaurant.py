"""Takes bookings into a SQLite table: antiphon serve examples/restaurant.py"""

import os
import sqlite3
from contextlib import closing
from datetime import date
from typing import Annotated

from pydantic import Field

from antiphon import Agent, Task, ToolError

DATABASE = os.environ.get("BOOKINGS_DB", "bookings.db")
SEATS = 20
Guests = Annotated[int, Field(ge=1)]

agent = Agent(
    instructions="You take dinner bookings for the Harbour Grill, which is open every evening from 6 to 11.",
    greeting="Harbour Grill, hello.",
    can_hang_up=True,
)


def connect() -> sqlite3.Connection:
    database = sqlite3.connect(DATABASE)
    database.execute("CREATE TABLE IF NOT EXISTS bookings (key TEXT UNIQUE, day TEXT, guests INTEGER, name TEXT)")
    database.execute("CREATE TABLE IF NOT EXISTS allergies (call TEXT, allergy TEXT)")
    return database


def free_seats(database: sqlite3.Connection, day: date) -> int:
    [taken] = database.execute("SELECT total(guests) FROM bookings WHERE day = ?", [day.isoformat()]).fetchone()
    return SEATS - int(taken)


@agent.tool(status="Checking tables for {guests} on {day}", examples=["Do you have room for us?"])
def find_table(day: date, guests: Guests) -> str:
    """Find out whether a table is free."""
    with closing(connect()) as database:
        free = free_seats(database, day)
    return f"A table for {guests} is free, and not booked yet." if guests <= free else f"Only {free} seats are left."


@agent.tool(
    behavior="blocking", side_effects=True, confirm=True, examples=["Book it.", "I'd like to make a reservation."]
)
def book_table(day: date, guests: Guests, name: str, task: Task) -> str:
    """Book a table."""
    with closing(connect()) as database, database:
        database.execute("BEGIN IMMEDIATE")  # so that two calls cannot take the same seats
        if guests > free_seats(database, day):
            raise ToolError("We don't have enough seats left that day.")
        booking = [task.idempotency_key, day.isoformat(), guests, name]
        database.execute("INSERT OR IGNORE INTO bookings VALUES (?, ?, ?, ?)", booking)
    return f"Booked for {name}."


@agent.tool(scheduling="silent")
def note_allergy(allergy: str, task: Task) -> None:
    """Record a guest's allergy."""
    with closing(connect()) as database, database:
        database.execute("INSERT INTO allergies VALUES (?, ?)", [task.call.id, allergy])
