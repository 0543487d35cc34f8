"""What is said and shown of a trace. It is all made from the stored tables."""
