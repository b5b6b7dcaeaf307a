"""Graph arrays on the host: splits, periods, neighbours, batches and triads."""
