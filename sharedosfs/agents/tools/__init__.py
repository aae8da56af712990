"""The tools that MCP and the Python API offer."""
