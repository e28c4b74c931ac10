"""Views into what an agent has learned."""
