"""The learners, which train a backbone with a strategy or solve in closed form."""
