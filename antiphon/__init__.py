"""Antiphon: a self-hosted, full-duplex voice agent server."""

from antiphon.conversation.announcement import Uninterruptible
from antiphon.delegation.agent import Agent
from antiphon.delegation.task import Task, ToolError

__all__ = ["Agent", "Task", "ToolError", "Uninterruptible"]
