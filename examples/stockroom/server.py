from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

server = MCPServer("stockroom", instructions="A stockroom's records.")
stock = {"bolts": 120, "hinges": 14, "washers": 300}


@server.tool()
def count(item: str) -> int:
    """Say how many of an item are in stock."""
    if item not in stock:
        raise ToolError(f"there are only {', '.join(stock)}.")
    return stock[item]


@server.tool()
def ship(item: str, amount: int) -> str:
    """Send some of an item out."""
    if not 0 < amount <= count(item):
        raise ToolError(f"ship from 1 to {stock[item]}.")
    stock[item] -= amount
    return "Shipped."


server.run()
