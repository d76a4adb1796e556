"""An agent with ten instant tools, for the tool benchmarks. Each answers with a fact that nothing else could guess."""

from datetime import date
from typing import Literal

from antiphon import Agent

agent = Agent(instructions="You are a personal concierge.")


@agent.tool(status="Checking tables for {guests} on {day}")
async def find_table(day: date, guests: int) -> str:
    """Find a free restaurant table."""
    return "A table is free on the veranda."


@agent.tool(status="Checking the weather in {city}")
async def get_weather(city: str) -> str:
    """Get the weather forecast for a city."""
    return "Expect drizzle and 11 degrees."


@agent.tool
async def track_order(order_number: int) -> str:
    """Find out where an order is."""
    return "It is at the Swindon depot."


@agent.tool
async def set_timer(minutes: int) -> str:
    """Start a countdown timer."""
    return "The timer will ring with a gong."


@agent.tool
async def convert_currency(
    amount: float, source: Literal["USD", "EUR", "GBP"], target: Literal["USD", "EUR", "GBP"]
) -> str:
    """Convert money from one currency to another."""
    return "That comes to 73 exactly."


@agent.tool
async def search_flights(destination: str, day: date) -> str:
    """Search for flights to a city."""
    return "The only flight is with Albatross Air."


@agent.tool(side_effects=True)
async def book_taxi(destination: str) -> str:
    """Book a taxi to a place."""
    return "Booked: a yellow minivan."


@agent.tool
async def check_balance(account: Literal["checking", "savings"]) -> str:
    """Check the balance of a bank account."""
    return "The balance is 912 dollars."


@agent.tool(side_effects=True)
async def pay_bill(company: str, amount: float) -> str:
    """Pay a bill to a company."""
    return "Paid, with reference Juniper."


@agent.tool
async def play_music(artist: str) -> str:
    """Play music by an artist."""
    return "Playing the album Lanterns."
