"""Loss by path order, virtual heads, and how far each head's tables can be trusted."""
