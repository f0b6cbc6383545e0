"""What runs inside the sandbox. It imports only the standard library, and its own modules."""
