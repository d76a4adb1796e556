"""A receptionist for a telephone line: antiphon serve examples/receptionist.py --sip-port 5060"""

from antiphon import Agent, Task, ToolError

PARCELS = {"4821": "Your parcel is ready at the front desk.", "7305": "Your parcel arrives tomorrow morning."}

agent = Agent(
    "You are the receptionist at Harbour House, which is open on weekdays from nine to five.",
    greeting="Harbour House, this is the automated receptionist. How can I help?",
    can_hang_up=True,
)


@agent.tool(status="Checking your parcel", examples=["Has my parcel arrived?", "I'm calling about a delivery."])
async def check_parcel(task: Task) -> str:
    """Check whether the caller's parcel has arrived."""
    code = await task.collect_digits("Please say or key in your four digit collection code.", 4, secret=True)
    if code not in PARCELS:
        raise ToolError("I have no parcel with that code.")
    return PARCELS[code]
