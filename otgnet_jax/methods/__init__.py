"""Methods: a backbone, a strategy against forgetting, and the compiled loop that trains them."""
