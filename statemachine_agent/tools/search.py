"""Web search, through the `ddgs` package."""

from statemachine_agent import tool
from statemachine_agent.extras import import_extra

RESULTS = 5


@tool(repeatable=True)
def web_search(query: str) -> str:
    """Search the web, and return the title, address and summary of the best results."""
    ddgs = import_extra("ddgs", "search")
    try:
        results = ddgs.DDGS().text(query, max_results=RESULTS)
    except Exception as error:
        # The library has no other way to tell an empty result from a failure.
        if "No results found" not in str(error):
            raise
        results = []
    entries = ("\n".join(hit.get(key, "") for key in ("title", "href", "body")) for hit in results)
    return "\n\n".join(entries) or "No results."
