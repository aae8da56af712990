"""Adapters for agent frameworks, each over an `Actor` and behind the extra of its name.

`anthropic.MemoryTool` and `deepagents.Backend` are public.
"""
