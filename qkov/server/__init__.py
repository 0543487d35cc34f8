"""The server behind the explorer's live page."""
