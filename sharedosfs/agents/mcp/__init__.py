"""The tools over MCP, on the official SDK.

`endpoint` turns one gateway session into an MCP server, and `stdio` serves one of those. Over HTTP a request
passes `listener` (sockets, TLS, stalls), then `admission` (host, token, size), and reaches its endpoint
through `channels` (sessions).
"""
